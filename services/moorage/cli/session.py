"""A command's time with a cell: the connection, the bound on the wait, and word of progress."""

import asyncio
import contextlib
import dataclasses
import uuid
from collections.abc import AsyncIterator, Callable

from moorage.bus import connection
from moorage.cli.flags import WAIT, Change
from moorage.cli.invocation import Invocation
from moorage.cli.render.output import note
from moorage.cli.settings import locate, project_named
from moorage.client import Busy, Client, MoorageError, OutcomeUnknown, Patience, Unavailable
from moorage.client.calls.base import NOT_ACCEPTED
from moorage.domain.names import require_request_id

_FIRST_WORD_S = 2
_NEXT_WORD_S = 5


@contextlib.asynccontextmanager
async def narrating(awaited: Callable[[], str]) -> AsyncIterator[None]:
    """Say now and then what a long wait is for."""

    async def narrate() -> None:
        await asyncio.sleep(_FIRST_WORD_S)
        while True:
            if text := awaited():
                note(f"waiting: {text}")
            await asyncio.sleep(_NEXT_WORD_S)

    # Not in a task group, which would wrap the command's own error in an exception group.
    narrator = asyncio.create_task(narrate())
    try:
        yield
    finally:
        narrator.cancel()


class Session:
    """Knows how far a command has come, so that a wait that is cut short can say so."""

    def __init__(self, call: Invocation, timeout_s: float | None, request_id: str | None) -> None:
        self._call = call
        self._timeout_s = timeout_s
        self._request_id = request_id
        self._connected = False
        self._outstanding = ""

    @contextlib.asynccontextmanager
    async def bus(self) -> AsyncIterator[connection.Bus]:
        location = locate(self._call)
        try:
            async with (
                asyncio.timeout(self._timeout_s),
                narrating(self._awaited),
                connection.connect(*location, name="moorage cli", patient=False) as bus,
            ):
                self._connected = True
                yield bus
        except TimeoutError as error:
            raise self._cut_short(f"gave up after {self._timeout_s:g} s") from error
        except asyncio.CancelledError:
            if self._request_id:
                note(self._cut_short("interrupted").message)
            raise

    @contextlib.asynccontextmanager
    async def client(self, change: Change = WAIT) -> AsyncIterator[Client]:
        patience = self._patience()
        patience = dataclasses.replace(
            patience,
            busy_s=change.busy_timeout or patience.busy_s,
            hosts_s=change.result_timeout or patience.hosts_s,
        )
        project = project_named(self._call)
        async with self.bus() as bus:
            yield Client(bus, patience, self._hear, project)

    def _patience(self) -> Patience:
        if (limit_s := self._timeout_s) is None:
            return Patience()
        # The client gives up first where it knows more: that nothing was accepted.
        return Patience(
            busy_s=max(limit_s / 2, limit_s - 2),
            absent_s=min(limit_s / 4, Patience().absent_s),
            reply_s=limit_s,
            hosts_s=limit_s,
        )

    def _hear(self, outstanding: str) -> None:
        self._outstanding = outstanding

    def _awaited(self) -> str:
        """A query is not narrated: following a console may rightly take forever."""
        return self._outstanding or ("the cell has not answered yet" if self._request_id else "")

    def _cut_short(self, how: str) -> MoorageError:
        if not self._connected:
            return Unavailable(f"{how}: NATS has not answered, and nothing was sent")
        if self._request_id is None:
            return Busy(f"{how}: the cell has not finished answering")
        known = (
            f"it is recorded and may still finish, but {self._outstanding}"
            if self._outstanding and not self._outstanding.startswith(NOT_ACCEPTED)
            else "it may or may not have been recorded"
        )
        return OutcomeUnknown(
            f"{how}: {known}; repeat it with --request-id {self._request_id} to go on waiting",
            request_id=self._request_id,
        )


def asking(
    call: Invocation, timeout_s: float | None
) -> contextlib.AbstractAsyncContextManager[Client]:
    return Session(call, timeout_s, None).client()


@contextlib.asynccontextmanager
async def changing(call: Invocation, change: Change) -> AsyncIterator[tuple[Client, str]]:
    """A client, and the request id under which to make the change."""
    request_id = uuid.uuid4().hex if change.request_id is None else change.request_id
    require_request_id(request_id)
    async with Session(call, change.timeout, request_id).client(change) as client:
        yield client, request_id
