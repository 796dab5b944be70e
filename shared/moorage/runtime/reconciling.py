"""Running one reconciler in a live service.

Every replica runs it. The first to append decides, and the others find nothing left to do.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from datetime import datetime
from typing import Generic

import structlog

from moorage.domain.errors import Busy, OutcomeUnknown, Unavailable
from moorage.ledger.follower import Follower
from moorage.messages.events import Event
from moorage.messages.records import Record
from moorage.state.deciding.context import Context
from moorage.state.deciding.proposal import Proposal
from moorage.state.deciding.tables import Key, Reconciler

SWEEP_EVERY_S = 60
"""How often blocked keys are decided again although nothing that they wait for has changed."""

_RETRY_S = 1
_RETRY_A_BUG_S = 10

log = structlog.get_logger()


class Reconciling(Generic[Key]):
    def __init__(
        self,
        follower: Follower,
        reconciler: Reconciler[Key],
        context: Callable[[], Context],
        record: Callable[[Proposal], Awaitable[tuple[Event, ...]]],
    ) -> None:
        self.reconciler = reconciler
        self._cell = follower.cell
        self._context = context
        self._record = record
        self._retry_at: dict[Key | None, float] = {}
        """For each key whose last attempt failed. None stands for a whole pass."""
        self._version = 0
        self._last_pass: datetime | None = None
        self._changed = asyncio.Event()
        follower.listen(self._notice)

    @property
    def idle_since(self) -> datetime | None:
        """When the last pass began, or None while work or a retry is pending."""
        return None if self._changed.is_set() or self._retry_at else self._last_pass

    async def run(self) -> None:
        while True:
            self._changed.clear()
            self._last_pass, began = None, self._context().now
            self._retry_at = {key: at for key, at in self._retry_at.items() if at > _clock()}
            wake_at = [_clock() + SWEEP_EVERY_S]
            with self._put_off_on_error(None):
                await self._pass()
                if due := self.reconciler.next_due(self._cell, began):
                    wake_at.append(_clock() + (due - self._context().now).total_seconds())
            self._last_pass = began
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(min([*wake_at, *self._retry_at.values()])):
                    await self._changed.wait()

    async def _pass(self) -> None:
        """If any key has work, all go to the writer together. It decides them in turn on one
        state, also after a conflict, so room that appears meanwhile goes to the first in rank."""
        self._version = self.reconciler.version(self._cell)
        keys = [key for key in self.reconciler.in_turn(self._cell) if key not in self._retry_at]
        if any(map(self._has_work, keys)):
            await asyncio.gather(*(self._decide(k) for k in keys if k not in self._retry_at))

    def _has_work(self, key: Key) -> bool:
        with self._put_off_on_error(key):
            reconciler, cell, context = self.reconciler, self._cell, self._context()
            is_promising = reconciler.is_promising(cell, context)
            return is_promising or reconciler.propose(key, context).has_work(cell)
        return False

    async def _decide(self, key: Key) -> None:
        with self._put_off_on_error(key):
            cause = self.reconciler.cause(self._cell, key)
            if events := await self._record(self.reconciler.propose(key, self._context())):
                log.info(
                    self.reconciler.name,
                    key=key,
                    request_id=cause and cause.request_id,
                    events=",".join(str(event.__struct_config__.tag) for event in events),
                )

    @contextlib.contextmanager
    def _put_off_on_error(self, key: Key | None) -> Iterator[None]:
        """So a key that fails holds up no other."""
        name = self.reconciler.name
        try:
            yield
        except (Busy, OutcomeUnknown, Unavailable) as error:
            log.warning("cannot reconcile yet", reconciler=name, key=key, cause=error.message)
            self._retry_at[key] = _clock() + _RETRY_S
        except Exception:
            log.exception("failed to reconcile", reconciler=name, key=key)
            self._retry_at[key] = _clock() + _RETRY_A_BUG_S

    def _notice(self, record: Record) -> None:
        reconciler, cell = self.reconciler, self._cell
        try:
            if reconciler.version(cell) != self._version and reconciler.pending(cell):
                self._changed.set()
        except Exception:  # The follower must go on. The pass meets the error again, and logs it.
            self._changed.set()


def _clock() -> float:
    return asyncio.get_running_loop().time()
