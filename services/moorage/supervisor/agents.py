"""The supervisor's side of its talk with the agents. A host's name is always the subject's."""

import asyncio

import structlog
from msgspec import to_builtins
from nats.aio.msg import Msg

from moorage.bus.responder import Call
from moorage.domain.errors import Busy, Conflict, Invalid, OutcomeUnknown, Unavailable
from moorage.domain.ids import HostName
from moorage.domain.inventories import require_sound
from moorage.domain.limits import require_short_numbers
from moorage.domain.names import require_name
from moorage.messages import events as e
from moorage.messages.codec import decode
from moorage.messages.queries import ReadConsole
from moorage.messages.records import Record
from moorage.messages.replies import ConsoleText
from moorage.messages.reports import (
    Desired,
    FetchConsole,
    Heartbeat,
    Report,
)
from moorage.runtime.service import Service
from moorage.supervisor.decisions.desired import desired_state
from moorage.supervisor.decisions.observations import require_own_name
from moorage.supervisor.liveness import Liveness
from moorage.supervisor.table import REPORTS

_CONSOLE_TIMEOUT_S = 3
_HINT_EVERY_S = 0.05
"""The first hint goes at once. A host whose state keeps changing then fetches many together."""

log = structlog.get_logger()


class Agents:
    def __init__(self, service: Service, liveness: Liveness) -> None:
        self._service = service
        self._cell = service.cell
        self._subjects = service.bus.subjects
        self._liveness = liveness
        self._behind: set[HostName] = set()
        self._someone_behind = asyncio.Event()
        service.follower.listen(self._notice)

    async def hear_beat(self, message: Msg) -> None:
        try:
            beat = decode(message.data, Heartbeat)
        except Invalid:
            return
        name = HostName(self._subjects.host_in(message.subject))
        host = self._cell.hosts.get(name)
        if host and host.identity == beat.identity:
            self._liveness.hear(host)
        # This makes up for any hint that was lost.
        if beat.generation != self._cell.generations.get(name):
            self._hint(name)

    async def answer_report(self, report: Report, call: Call) -> Desired:
        structlog.contextvars.unbind_contextvars("request_id")
        host = HostName(self._subjects.host_in(call.subject))
        require_name(host, "the host's name")
        if report.inventory:
            require_sound(report.inventory)
        require_short_numbers(to_builtins(report), "report")
        causes = self._causes(report)
        # With or without events, this returns at the ledger's head.
        context = self._service.context(f"host:{host}")
        events = await self._service.record(REPORTS.propose((host, report), context))
        require_own_name(self._cell, host, report.identity)
        for event in events:
            about = getattr(event, "instance", None) or getattr(event, "volume", None)
            log.info(_tag(event), host=host, **causes.get(about, {}))
        return desired_state(self._cell, host, report)

    async def read_console(self, query: ReadConsole, call: Call) -> ConsoleText:
        await self._service.follower.catch_up()
        instance = self._cell.instance(query.name)
        if not instance.claims:
            raise Conflict(f"{instance.name} is released, so no host has a console for it")
        host = (instance.claim or instance.claims[0]).host
        if self._cell.hosts[host].state != "ready":
            raise Conflict(f"the console of {instance.name} is on {host}, which is silent")
        try:
            return await self._service.bus.request(
                self._subjects.to_host(host, "console"),
                FetchConsole(instance.id, query.offset),
                ConsoleText,
                _CONSOLE_TIMEOUT_S,
            )
        except (Unavailable, OutcomeUnknown) as error:
            raise Busy(f"host {host} does not give the console: {error.message}") from error

    async def send_hints(self) -> None:
        while True:
            await self._someone_behind.wait()
            self._someone_behind.clear()
            behind, self._behind = self._behind, set()
            for host in sorted(behind):
                await self._service.bus.publish(self._subjects.to_host(host, "hint"))
            await asyncio.sleep(_HINT_EVERY_S)

    def _notice(self, record: Record) -> None:
        for host in self._cell.touched:
            self._hint(host)

    def _hint(self, host: HostName) -> None:
        self._behind.add(host)
        self._someone_behind.set()

    def _causes(self, report: Report) -> dict[object, dict[str, str]]:
        """For the log: the name of each thing reported on, and the request that set it going."""
        cell = self._cell
        instances = [cell.instances.get(claim.instance) for claim in report.claims]
        instances += [cell.stale.get((claim.instance, claim.epoch)) for claim in report.claims]
        instances += [cell.holder(volume.volume) for volume in report.volumes]
        causes: dict[object, dict[str, str]] = {}
        for instance in filter(None, instances):
            cause = {"request_id": instance.request_id, "name": instance.name}
            causes |= dict.fromkeys([instance.id, *(disk.volume for disk in instance.disks)], cause)
        for volume in filter(None, (cell.volumes.get(each.volume) for each in report.volumes)):
            causes[volume.id] = {"request_id": volume.request_id, "name": volume.name}
        return causes


def _tag(event: e.Event) -> str:
    return str(event.__struct_config__.tag)
