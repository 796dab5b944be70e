"""Trying each host's fence agent while the host is well, so that its first use is not the test."""

import asyncio
import socket
from collections.abc import Iterable

import structlog
from prometheus_client.core import GaugeMetricFamily, Metric

from moorage.domain.ids import HostName
from moorage.messages.checkups import FenceAgents, Sample
from moorage.state.cell import Cell
from moorage.supervisor.fence_agents import FenceAgentFailed, FencingSettings, is_on

AGAIN_IF_ON_S = 3600
AGAIN_OTHERWISE_S = 300
"""No sooner, since a BMC may lock an account whose password is tried too often."""

_AT_ONCE = 8
_OFF_YET_HEARD = "its fence agent says that it is off, and so controls some other machine"

log = structlog.get_logger()


class FenceChecks:
    """What this replica finds stays out of the ledger: another has its own file and routes."""

    def __init__(self, cell: Cell, settings: FencingSettings) -> None:
        self._cell = cell
        self._settings = settings
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._problems: dict[str, str] = {}
        """Of each host that has been checked, and empty if it has none."""

    async def watch(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for name in self._settings.hosts:
                tasks.create_task(self._keep_checking(name))

    def report(self) -> FenceAgents:
        listed, joined = (
            self._settings.hosts.keys(),
            {host.name for host in self._cell.hosts.values()},
        )
        return FenceAgents(
            machine=socket.gethostname(),
            listed=len(listed),
            unchecked=len(listed - self._problems.keys()),
            failing=Sample.of(f"{name}: {cause}" for name, cause in self._failing().items()),
            unlisted=Sample.of(joined - listed),
            not_joined=Sample.of(listed - joined),
        )

    def measure(self) -> Iterable[Metric]:
        yield GaugeMetricFamily(
            "moorage_fence_agents_failing",
            "Hosts whose fence agent failed its last check.",
            len(self._failing()),
        )

    def _failing(self) -> dict[str, str]:
        return {
            name: problem
            for name, problem in self._problems.items()
            # A host that has just died is taken for ready until it has missed its beats.
            if problem and (problem != _OFF_YET_HEARD or self._is_ready(name))
        }

    async def _keep_checking(self, name: str) -> None:
        while True:
            async with self._turns:
                is_powered, was_ready = False, self._is_ready(name)
                try:
                    is_powered = await is_on(self._settings.hosts[name], self._settings.timeout_s)
                    problem = _OFF_YET_HEARD if was_ready and not is_powered else ""
                except FenceAgentFailed as error:
                    problem = str(error)
            if problem and problem != self._problems.get(name):
                log.warning("the host could not be fenced if it died", host=name, cause=problem)
            self._problems[name] = problem
            await asyncio.sleep(AGAIN_IF_ON_S if is_powered else AGAIN_OTHERWISE_S)

    def _is_ready(self, name: str) -> bool:
        host = self._cell.hosts.get(HostName(name))
        return host is not None and host.state == "ready"
