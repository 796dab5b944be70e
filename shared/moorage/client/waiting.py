"""The client's waits: to be accepted, for a reply, and for the hosts."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from moorage.bus.backoff import pauses
from moorage.bus.connection import Absent, Bus
from moorage.domain.errors import Busy, OutcomeUnknown, Unavailable
from moorage.messages.commands import Command
from moorage.messages.operations import Ask, Operation, Reply

_COMMAND_ATTEMPT_S = 10.0
_QUERY_ATTEMPT_S = 5.0


@dataclass(frozen=True, kw_only=True)
class Patience:
    busy_s: float = 600.0
    """How long to resubmit a request that was not accepted. Then `Busy`.

    It outlasts a host's grace period, for which a move or a resize may keep its instance busy."""
    reply_s: float = 30.0
    """How long to go on asking about a command that got no reply. Then `OutcomeUnknown`.

    A query whose service is there but has no answer, as while NATS elects a leader, is asked
    again for as long. Then `Unavailable`."""
    absent_s: float = 2.0
    """How long to wait for a service that is not there, as in a restart. Then `Unavailable`."""
    hosts_s: float = 900.0
    """How long to wait for the hosts to do what was recorded. Then `OutcomeUnknown`.

    A command's own `grace_s` is added to it."""


async def ask(
    bus: Bus,
    operation: Operation[Ask, Reply],
    request: Ask,
    patience: Patience,
    told: Callable[[str], None] | None = None,
) -> Reply:
    """Send a request until it is answered. `told` hears the cause of each `Busy` on the way.

    Every attempt has the same request id, which is what makes sending a command again safe.
    """
    request = request.with_id(request.request_id or uuid.uuid4().hex)
    changes = isinstance(request, Command)
    attempt_s = min(_COMMAND_ATTEMPT_S if changes else _QUERY_ATTEMPT_S, patience.reply_s)
    subject = bus.subjects.of(operation.verb)
    clock = asyncio.get_running_loop().time
    started = last_hope = clock()
    may_have_landed = False
    backoff = pauses(0.05, 1)
    while True:
        try:
            return await bus.request(subject, request, operation.reply, attempt_s)
        except (Busy, Unavailable, OutcomeUnknown) as error:
            waited_s = clock() - started
            # A command waits for the ledger in its service, so its `unavailable` is no election.
            hopeless = isinstance(error, Unavailable if changes else Absent)
            if not hopeless:
                last_hope = clock()
            may_have_landed |= changes and isinstance(error, OutcomeUnknown)
            if may_have_landed:
                if waited_s >= patience.reply_s:
                    raise OutcomeUnknown(
                        f"{operation.verb} may or may not have been recorded ({error.message}); "
                        f"repeat it with request id {request.request_id} to find out safely",
                        request_id=request.request_id,
                    ) from error
            elif isinstance(error, Busy):
                if waited_s >= patience.busy_s:
                    raise
                if told:
                    told(error.message)
            elif (
                clock() - last_hope >= patience.absent_s
                if hopeless
                else waited_s >= patience.reply_s
            ):
                raise Unavailable(
                    f"the {operation.role} of cell {bus.subjects.cell} is not serving: "
                    f"{error.message}"
                ) from error
        await asyncio.sleep(next(backoff))


async def until_done(outstanding: Callable[[], Awaitable[str]], within_s: float) -> None:
    """Poll until `outstanding`, which describes what the hosts have yet to do, returns nothing."""
    left = "the cell has not answered"
    backoff = pauses(0.02, 0.5)
    try:
        async with asyncio.timeout(within_s):
            while True:
                try:
                    left = await outstanding()
                except (Busy, Unavailable) as error:
                    left = error.message
                if not left:
                    return
                await asyncio.sleep(next(backoff))
    except TimeoutError as error:
        raise OutcomeUnknown(
            f"it is recorded and may still finish, but after {within_s:g} s {left}"
        ) from error
