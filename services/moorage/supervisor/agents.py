"""The supervisor's side of its talk with the agents. A host's name is always the subject's."""

import asyncio

import structlog
from msgspec import to_builtins
from msgspec.structs import asdict, replace
from nats.aio.msg import Msg

from moorage.bus.responder import Call
from moorage.domain.errors import Busy, Conflict, Invalid, OutcomeUnknown, Unavailable
from moorage.domain.fleet.hosts import Claimant
from moorage.domain.ids import HostName
from moorage.domain.limits import MAX_REPORTED_CHARS, require_short
from moorage.domain.names import require_name, require_text
from moorage.domain.restores import HistoryPoint
from moorage.messages.codec import decode
from moorage.messages.operations import READ_CONSOLE, SHOW_LOAD
from moorage.messages.pieces import page_or_piece
from moorage.messages.queries import ReadConsole, ShowInstance
from moorage.messages.records import Record
from moorage.messages.reports import Desired, FetchConsole, FetchLoads, Heartbeat, Report
from moorage.messages.views import ConsoleText, GpuLoads
from moorage.runtime.service import Service
from moorage.state.deciding.authorization import authorize
from moorage.state.history.concerns import kind_of
from moorage.supervisor.decisions.admission import admitted
from moorage.supervisor.decisions.binding import require_bound
from moorage.supervisor.decisions.desired import desired_state
from moorage.supervisor.liveness import Liveness
from moorage.supervisor.roll_call import RollCall
from moorage.supervisor.table import REPORTS

_CONSOLE_TIMEOUT_S = 3
_LOAD_TIMEOUT_S = 1
_HINT_EVERY_S = 0.05
"""The first hint goes at once. A host whose state keeps changing then fetches many together."""

log = structlog.get_logger()


class Agents:
    def __init__(self, service: Service, liveness: Liveness, roll_call: RollCall) -> None:
        self._service = service
        self._cell = service.cell
        self._subjects = service.bus.subjects
        self._liveness = liveness
        self._roll_call = roll_call
        self._last_beats: dict[HostName, tuple[bytes, Heartbeat]] = {}
        self._behind: set[HostName] = set()
        self._someone_behind = asyncio.Event()
        service.follower.listen(self._notice)

    async def hear_beat(self, message: Msg) -> None:
        name = HostName(self._subjects.host_in(message.subject))
        try:
            beat = self._read_beat(name, message.data)
        except Invalid:
            return
        if host := self._cell.hosts.get(name):
            self._liveness.hear(host, beat)
        if not self._is_own_machine(name, beat.claimant):
            return
        self._roll_call.hear(name, beat)
        # This makes up for any hint that was lost, and for an account that the store has lost.
        account = self._cell.host_memories.get(name)
        is_unaccounted = self._cell.is_paused and not (account and account.is_whole)
        if is_unaccounted or beat.generation != self._cell.generations.get(name):
            self._hint(name)

    async def answer_report(self, report: Report, call: Call) -> Desired:
        structlog.contextvars.unbind_contextvars("request_id")
        host = HostName(self._subjects.host_in(call.subject))
        require_name(host, "the host's name")
        report = admitted(report, self._cell.hosts.get(host))
        _require_plain(report.claimant)
        require_text(report.former_hardware, "former_hardware")
        if was_own := self._is_own_machine(host, report.claimant):
            await self._roll_call.check(host, _point_in(report))
        if self._still_hears(host):
            require_bound(self._cell, host, report.claimant)
        report = await self._looked_up(host, report)
        causes = self._causes(report)
        # With or without events, this returns at the ledger's head.
        context = self._service.context(f"host:{host}")
        events = await self._service.record(REPORTS.propose((host, report), context))
        for event in events:
            about = getattr(event, "instance", None) or getattr(event, "volume", None)
            log.info(kind_of(event), host=host, **causes.get(about, {}))
        if not was_own and self._is_own_machine(host, report.claimant):
            await self._roll_call.check(host, _point_in(report))
        await self._roll_call.require_over(call.deadline)
        require_bound(self._cell, host, report.claimant)
        desired = page_or_piece(
            lambda after: desired_state(self._cell, host, replace(report, after=after)),
            report.after,
        )
        self._roll_call.note_told(host, desired.point)
        return desired

    async def read_console(self, query: ReadConsole, call: Call) -> ConsoleText:
        await self._service.follower.catch_up()
        authorize(self._cell, READ_CONSOLE, query, call.member)
        instance = self._cell.instance(query.name, query.project)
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

    async def show_load(self, query: ShowInstance, call: Call) -> GpuLoads:
        await self._service.follower.catch_up()
        authorize(self._cell, SHOW_LOAD, query, call.member)
        instance = self._cell.instance(query.name, query.project)
        if not ((claim := instance.claim) and claim.gpus and claim.status.state == "running"):
            return GpuLoads(())
        subject = self._subjects.to_host(claim.host, "load")
        try:
            return await self._service.bus.request(
                subject, FetchLoads(instance.id), GpuLoads, _LOAD_TIMEOUT_S
            )
        except (Unavailable, OutcomeUnknown):  # It is silent, or its agent is of release 0.1.
            return GpuLoads(())

    async def send_hints(self) -> None:
        while True:
            await self._someone_behind.wait()
            self._someone_behind.clear()
            behind, self._behind = self._behind, set()
            for host in sorted(behind):
                await self._service.bus.publish(self._subjects.to_host(host, "hint"))
            await asyncio.sleep(_HINT_EVERY_S)

    def _read_beat(self, name: HostName, data: bytes) -> Heartbeat:
        """Most beats are the same as their host's last, and checking one is half of its cost."""
        if (last := self._last_beats.get(name)) and last[0] == data:
            return last[1]
        beat = decode(data, Heartbeat)
        _require_plain(beat.claimant)
        require_short(to_builtins(beat), "beat", MAX_REPORTED_CHARS)
        if name in self._cell.hosts:
            self._last_beats[name] = data, beat
        return beat

    def _still_hears(self, name: HostName) -> bool:
        """A host is also suspect after a fencing that failed, and may then never have stopped."""
        host = self._cell.hosts.get(name)
        if host is None or host.state not in ("suspect", "fencing") or not host.bound_to.boot:
            return False
        return not self._liveness.heartbeats.is_silent(host)

    def _is_own_machine(self, name: HostName, claimant: Claimant) -> bool:
        """What a copy of a host's disk remembers is no evidence: it may be of any age."""
        host = self._cell.hosts.get(name)
        return host is None or claimant.is_same_machine(host.bound_to)

    async def _looked_up(self, host: HostName, report: Report) -> Report:
        if (account := report.account or report.account_page) is None:
            return report
        point = account.memory.point
        is_in_ledger = await self._roll_call.holds(host, point) if point else None
        return replace(report, account=replace(account, is_in_ledger=is_in_ledger))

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


def _point_in(report: Report) -> HistoryPoint | None:
    if report.point or not report.ledger:
        return report.point
    return HistoryPoint(report.ledger, report.ledger, report.generation, id="")


def _require_plain(claimant: Claimant) -> None:
    for field, text in asdict(claimant).items():
        require_text(text, field)
