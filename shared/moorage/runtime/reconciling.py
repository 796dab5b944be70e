"""Running reconcilers in a live service.

Every replica runs them. The first to append decides, and the others find nothing left to do.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any

import structlog

from moorage.domain.errors import Busy, OutcomeUnknown, Unavailable
from moorage.ledger.follower import Follower
from moorage.messages.events import Event
from moorage.messages.records import Record
from moorage.state.deciding.agenda import Agenda
from moorage.state.deciding.context import Context
from moorage.state.deciding.proposal import Proposal
from moorage.state.deciding.tables import Reconciler

SWEEP_EVERY_S = 60
"""How often blocked keys are decided again although nothing that they wait for has changed."""

_RETRY_S = 1
_RETRY_A_BUG_S = 10

log = structlog.get_logger()


class Reconciling:
    def __init__(
        self,
        follower: Follower,
        reconcilers: Sequence[Reconciler[Any]],
        context: Callable[[], Context],
        record: Callable[[Proposal], Awaitable[tuple[Event, ...]]],
    ) -> None:
        self._cell = follower.cell
        self._agenda = Agenda(reconcilers)
        self._context = context
        self._record = record
        self._retry_at: dict[tuple[str, str], float] = {}
        """By reconciler and key, for those whose last attempt failed."""
        self._changed = asyncio.Event()
        self._last_pass: datetime | None = None
        """When the last pass began; None during a pass."""
        follower.listen(self._notice)

    @property
    def idle_since(self) -> datetime | None:
        """If it means to do nothing more in this state, the time up to which it has looked."""
        return None if self._changed.is_set() or self._retry_at else self._last_pass

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        sweep_at = clock() + SWEEP_EVERY_S
        while True:
            self._changed.clear()
            if clock() >= sweep_at:
                self._agenda.forget()
                sweep_at = clock() + SWEEP_EVERY_S
            self._retry_at = {task: at for task, at in self._retry_at.items() if at > clock()}
            began = self._context().now
            for reconciler, key in self._agenda.ready(self._cell, began):
                if (reconciler.name, key) not in self._retry_at:
                    await self._reconcile(reconciler, key)
            wake_at = [sweep_at, *self._retry_at.values()]
            if due := self._agenda.next_due(self._cell, began):
                wake_at.append(clock() + (due - self._context().now).total_seconds())
            self._last_pass = began
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(min(wake_at)):
                    await self._changed.wait()
            self._last_pass = None

    async def _reconcile(self, reconciler: Reconciler[Any], key: str) -> None:
        """A key that fails is put off, and holds up no other."""
        clock = asyncio.get_running_loop().time
        try:
            proposal = reconciler.propose(key, self._context())
            if not proposal.has_work(self._cell):
                self._agenda.block(self._cell, reconciler, key)
                await asyncio.sleep(0)  # Requests get their turns between blocked keys.
                return
            cause = reconciler.cause(self._cell, key)
            if events := await self._record(proposal):
                log.info(
                    reconciler.name,
                    key=key,
                    request_id=cause and cause.request_id,
                    events=",".join(str(event.__struct_config__.tag) for event in events),
                )
        except (Busy, OutcomeUnknown, Unavailable) as error:
            log.warning("cannot reconcile yet", what=reconciler.name, key=key, cause=error.message)
            self._retry_at[reconciler.name, key] = clock() + _RETRY_S
        except Exception:
            log.exception("failed to reconcile", what=reconciler.name, key=key)
            self._retry_at[reconciler.name, key] = clock() + _RETRY_A_BUG_S

    def _notice(self, record: Record) -> None:
        if not self._agenda.is_empty(self._cell):
            self._changed.set()
