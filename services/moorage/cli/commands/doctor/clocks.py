"""Judging clocks. The cell goes by NATS's, so each of the others is compared with that."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from moorage.bus.connection import Bus
from moorage.cli.commands.doctor.findings import Finding
from moorage.cli.render.output import counted
from moorage.messages.checkups import Checkup, Clocks
from moorage.messages.commands import Request
from moorage.messages.operations import CHECKS

# Twice the longest that a service waits for NATS to tell the time.
_TOLERANCE = timedelta(seconds=10)
_FOR_THE_SLOWER_S = 0.3
_UNITS_S = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
_SET_IT = "set whichever clock is wrong, and keep it right with NTP (`timedatectl set-ntp true`)"


class Told(NamedTuple):
    role: str
    clocks: Clocks
    heard_at: datetime
    """By this machine's clock."""


@contextlib.asynccontextmanager
async def hearing_clocks(bus: Bus) -> AsyncIterator[list[Told]]:
    """Ask every replica. Nobody knows how many there are, so the block must wait for the first."""
    told: list[Told] = []

    def hear(role: str, checkup: Checkup) -> None:
        if checkup.clocks:
            told.append(Told(role, checkup.clocks, datetime.now(UTC)))

    async with contextlib.AsyncExitStack() as polls:
        for role, check in CHECKS.items():
            poll = bus.polling(bus.subjects.of(check.verb), Request(), Checkup, partial(hear, role))
            await polls.enter_async_context(poll)
        yield told
        await asyncio.sleep(_FOR_THE_SLOWER_S)


def judge_clocks(told: Sequence[Told]) -> Iterator[Finding]:
    if not told:
        cure = "cure the errors above first, and upgrade any service of 0.1.0"
        yield Finding("unknown", "clocks", "no service can tell", cure)
        return
    here = told[0].heard_at - told[0].clocks.nats
    ahead = [("this machine", here)]
    ahead += ((f"the {role} on {its.machine}", its.own - its.nats) for role, its, _ in told)
    wrong = {whose: by for whose, by in ahead if abs(by) > _TOLERANCE}
    everyone = f"this machine and {counted(len(told), 'service')}"
    if not wrong:
        yield Finding("ok", "clocks", f"{everyone} agree with NATS")
    elif all(abs(by - here) <= _TOLERANCE < abs(by) for _, by in ahead):
        message = f"NATS's clock is {_off(-here)} {everyone}"
        yield Finding("warning", "clocks", message, _SET_IT)
    else:
        for whose, by in sorted(wrong.items()):
            yield Finding("warning", "clocks", f"the clock of {whose} is {_off(by)} NATS", _SET_IT)
    lead = max(each.clocks.cell - each.clocks.nats for each in told)
    if lead > _TOLERANCE:
        yield Finding(
            "warning",
            "ledger-time",
            f"NATS's clock is {_off(-lead)} the ledger, whose time runs at half pace meanwhile",
            f"set the clock of each NATS node right. If they are, wait {_span(2 * lead)}, "
            "or export the ledger and restore it",
        )


def judge_node_clocks(ahead: Mapping[str, timedelta]) -> Iterator[Finding]:
    """`ahead` is how far each NATS node is ahead of this machine."""
    slowest, fastest = min(ahead, key=ahead.__getitem__), max(ahead, key=ahead.__getitem__)
    if (by := ahead[fastest] - ahead[slowest]) > _TOLERANCE:
        message = f"the clock of {fastest} is {_off(by)} {slowest}"
        yield Finding("warning", "nats-clocks", message, _SET_IT)


def _off(ahead: timedelta) -> str:
    return f"{_span(abs(ahead))} {'ahead of' if ahead > timedelta() else 'behind'}"


def _span(span: timedelta) -> str:
    seconds = span.total_seconds()
    unit = next(unit for unit, size in _UNITS_S.items() if seconds > 1.5 * size)
    return counted(round(seconds / _UNITS_S[unit]), unit)
