"""moorage usage"""

from datetime import datetime
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from moorage.cli.flags import Switch, Timeout
from moorage.cli.invocation import Call
from moorage.cli.points import From, When
from moorage.cli.render.output import print_json
from moorage.cli.render.usage import print_usage, print_usage_csv
from moorage.cli.session import asking
from moorage.cli.settings import project_named
from moorage.domain.errors import Invalid
from moorage.messages.points import parse_point
from moorage.messages.usage import ListUsage, UsageRow
from moorage.replay.exports import open_export
from moorage.replay.usage import usage_in


async def usage(
    *,
    since: When = None,
    until: When = None,
    by: Annotated[str, Parameter(metavar="WHAT")] = "project",
    csv: Switch = False,
    file: From = None,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Add up the hours of cards, vCPUs, memory and storage: of all that you may see, or --project.

    An instance counts from its placement until its host lets go of it or is fenced, also while it
    is stopped. A move counts once, and a reservation not at all. Volumes count until their deletion
    is ordered. Borrowed cards are spread evenly over a project's preemptible instances.

    By model, an instance with several divides its vCPUs and memory as it does its cards. By label,
    a volume has the labels of its instance. Times are taken exactly, so one period may end where
    the next begins. In CSV, a name that does not start with a letter gets a ' before it, so that no
    spreadsheet takes it for a formula.

    Parameters
    ----------
    since
        A record's number, a time (2026-03-01T00:00Z) or a time ago (30d). By default, the start.
    until
        By default, now.
    by
        project, model or label:KEY.
    csv
        Print it for a spreadsheet.
    """
    if csv and call.json:
        raise Invalid("--csv and --json contradict each other; keep one")
    query = ListUsage(project=project_named(call), since=_zoned(since), until=_zoned(until), by=by)
    rows = await (_read(file, query) if file else _ask(call, timeout, query))
    if call.json:
        print_json(rows)
    else:
        (print_usage_csv if csv else print_usage)(rows, by)


def _zoned(text: str | None) -> str | None:
    """A time with no zone is this machine's, and the supervisor may have another."""
    point = None if text is None else parse_point(text)
    return point.isoformat() if isinstance(point, datetime) else text


async def _ask(call: Call, timeout: float | None, query: ListUsage) -> list[UsageRow]:
    async with asking(call, timeout) as client:
        return await client.usage(since=query.since, until=query.until, by=query.by)


async def _read(file: Path, query: ListUsage) -> list[UsageRow]:
    with open_export(file) as export:
        return await usage_in(export, query)
