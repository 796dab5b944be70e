"""One task for each thing on a host, so that a stuck call holds up nothing else.

A step that is not accepted is taken again, with backoff. One that is accepted is waited for,
however long that takes. If either goes on too long, the thing is reported as held up.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import structlog
from msgspec.structs import replace

from moorage.agent.errors import HostError, NotNow
from moorage.agent.turns import Turns
from moorage.bus.backoff import pauses
from moorage.domain.guests.holdups import Holdup
from moorage.domain.ids import RequestId

log = structlog.get_logger()


class Wanted(Protocol):
    @property
    def status(self) -> Any: ...
    @property
    def name(self) -> str: ...
    @property
    def request_id(self) -> RequestId: ...


Key = TypeVar("Key", bound=Hashable)
Want = TypeVar("Want", bound=Wanted)
Status = TypeVar("Status")


@dataclass(frozen=True)
class Found(Generic[Status]):
    """How a thing stands after a step."""

    status: Status | None
    """None if it is gone."""
    again_in_s: float | None = None
    """When to take the next step even if nothing is heard."""


@dataclass
class _Worker(Generic[Want, Status]):
    want: Want | None
    answer: tuple[Want, Status | None] | None = None
    holdup: Holdup | None = None
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class Workers(Generic[Key, Want, Status]):
    """Takes a step for a thing whenever what is wanted of it changes, or it is woken.

    A long step calls its second argument as it advances, and is told what is wanted by then.
    """

    def __init__(
        self,
        tasks: asyncio.TaskGroup,
        turns: Turns,
        busy_timeout_s: float,
        step: Callable[[Want, Callable[[], Want | None]], Awaitable[Found[Status]]],
        answered: Callable[[], None],
    ) -> None:
        self._tasks = tasks
        self._turns = turns
        self._busy_timeout_s = busy_timeout_s
        self._step = step
        self._answered = answered
        self._workers: dict[Key, _Worker[Want, Status]] = {}

    def want(self, wanted: Mapping[Key, Want]) -> None:
        """A thing that is no longer mentioned is left as it is."""
        for key in wanted:
            if key not in self._workers:
                self._workers[key] = _Worker(None)
                self._tasks.create_task(self._work(key))
        for key, worker in self._workers.items():
            if worker.want != wanted.get(key):
                worker.want = wanted.get(key)
                worker.wake.set()

    def wake(self, key: Key) -> bool:
        """False if there is no such thing."""
        if worker := self._workers.get(key):
            worker.wake.set()
        return worker is not None

    def wake_all(self) -> None:
        for worker in self._workers.values():
            worker.wake.set()

    def start_afresh(self) -> None:
        """Take a step for each thing, also for those that were found gone."""
        for worker in self._workers.values():
            if worker.answer == (worker.want, None):
                worker.answer = None
        self.wake_all()

    def answers(self) -> Iterator[tuple[Want, Status | None]]:
        """How each thing stands that is held up, or has had a step on what is wanted now."""
        for worker in self._workers.values():
            if worker.holdup and worker.want:
                yield worker.want, replace(worker.want.status, holdup=worker.holdup)
            elif worker.answer and worker.answer[0] == worker.want:
                yield worker.answer

    async def _work(self, key: Key) -> None:
        worker, clock = self._workers[key], asyncio.get_running_loop().time
        backoff, refused_at = pauses(0.5, 15), math.inf
        while worker.want is not None:
            try:
                async with self._turns.take(partial(self._overdue, worker)) as advancing:
                    # What is wanted may have changed during the wait for a turn.
                    if (want := worker.want) is None:
                        continue
                    worker.wake.clear()
                    structlog.contextvars.bind_contextvars(
                        request_id=want.request_id, name=want.name
                    )
                    found = await self._step(want, partial(self._advanced, worker, advancing))
            except Exception as error:
                if isinstance(error, NotNow | HostError):
                    log.warning("will try again", cause=str(error))
                else:
                    log.exception("a step failed, and will be tried again")
                again_in_s: float | None = next(backoff)
                refused_at = min(refused_at, clock())
                is_busy = clock() - refused_at >= self._busy_timeout_s
                self._hold(
                    worker, Holdup("busy", f"its host keeps trying: {error}") if is_busy else None
                )
            else:
                backoff, refused_at, again_in_s = pauses(0.5, 15), math.inf, found.again_in_s
                self._hold(worker, None)
                if worker.answer != (want, found.status):
                    worker.answer = want, found.status
                    self._answered()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(again_in_s):
                    await worker.wake.wait()
            # Once a thing is reported gone, what it had in a shared pool may be another host's.
            while worker.answer == (worker.want, None):
                worker.wake.clear()
                await worker.wake.wait()
        del self._workers[key]

    def _overdue(self, worker: _Worker[Want, Status]) -> None:
        limit_s = self._turns.result_timeout_s
        cause = f"a call on its host has had no result for {limit_s:g} s, and may still finish"
        self._hold(worker, Holdup("stuck", cause))

    def _advanced(
        self, worker: _Worker[Want, Status], advancing: Callable[[], None]
    ) -> Want | None:
        advancing()
        self._hold(worker, None)
        return worker.want

    def _hold(self, worker: _Worker[Want, Status], holdup: Holdup | None) -> None:
        """The first cause stands, so that a changing message does not fill the ledger."""
        if (holdup and holdup.kind) != (worker.holdup and worker.holdup.kind):
            if holdup:
                log.warning(holdup.kind, cause=holdup.cause)
            worker.holdup = holdup
            self._answered()
