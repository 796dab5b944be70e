"""moorage events, replay and explain"""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from moorage.cli.flags import Repeated, Switch, Timeout
from moorage.cli.invocation import Call, Invocation
from moorage.cli.loop import until_stopped
from moorage.cli.points import From, When, end_of, note_compacted, start_of
from moorage.cli.render import history as shown
from moorage.cli.render.output import note, print_json
from moorage.cli.session import asking
from moorage.cli.settings import project_named
from moorage.client.history import History
from moorage.domain.errors import Invalid
from moorage.replay import explain as explaining
from moorage.replay import redecide as redeciding
from moorage.replay.entries import Selection, selected
from moorage.replay.exports import Export, open_export
from moorage.replay.members import ProjectPast
from moorage.replay.seeking import headers_of, not_before_start, start_in
from moorage.replay.source import locate
from moorage.replay.states import Replay, changes

Name = Annotated[str | None, Parameter(metavar="NAME")]


@contextlib.asynccontextmanager
async def _reading(
    file: Path | None, call: Invocation, timeout: float | None
) -> AsyncIterator[History | Export]:
    if file is None:
        async with asking(call, timeout) as client:
            yield client.history
    else:
        with open_export(file) as export:
            yield export


async def _members_past(source: History | Export) -> ProjectPast | None:
    if isinstance(source, History) and source.is_for_member:
        return await ProjectPast.open(source, source.project)
    return None


async def events(
    *,
    instance: Name = None,
    host: Name = None,
    volume: Name = None,
    request_id: Annotated[str | None, Parameter(metavar="ID")] = None,
    kind: Annotated[Repeated, Parameter(metavar="KIND")] = (),
    since: When = None,
    until: When = None,
    follow: Switch = False,
    refused: Switch = False,
    file: From = None,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """List what happened, an event a line. With --json, that is JSON Lines.

    An event must pass every filter. A name means everything that ever had it, and an id one thing.
    --follow waits out an outage of the cell. Each JSON line has seq, time, kind, request_id, actor,
    verb, the names in instances, volumes and hosts, the text, and the event as it is stored.

    Parameters
    ----------
    instance
        Only those about this instance.
    host
        Only those about this host.
    volume
        Only those about this volume.
    request_id
        Only those of this request.
    kind
        Such as claim.placed, or claim for all of those.
    since
        After this record, time (2026-03-01T14:30Z) or time ago (10m).
    until
        Up to this record or time.
    follow
        Then go on with what happens next.
    refused
        List the refused commands instead, which are not in the ledger.
    """
    selection = Selection(
        project=project_named(call),
        instance=instance,
        host=host,
        volume=volume,
        request_id=request_id,
        kinds=kind,
    )
    first, last = start_of(since), end_of(until)
    if follow and (file or refused):
        raise Invalid(f"--follow does not go with {'--from' if file else '--refused'}")
    if refused and (kind or (instance, host, volume) != (None, None, None)):
        raise Invalid("--refused takes only --request-id, --since and --until; try `explain NAME`")
    count = 0
    with until_stopped() if follow else contextlib.nullcontext():
        async with _reading(file, call, timeout) as source:
            past = await _members_past(source)
            start, end = await locate(past or source, first), await locate(past or source, last)
            selection = replace(selection, since=start, until=end)
            if refused:
                newest_first = [each async for each in source.refusals() if selection.covers(each)]
                for count, refusal in enumerate(reversed(newest_first), 1):  # noqa: B007
                    (print_json if call.json else shown.print_refusal)(refusal)
            elif past:
                if start is None:
                    note_compacted(past.first)
                async for entries in past.records(selection, follow=follow):
                    for entry in entries:
                        (print_json if call.json else shown.print_entry)(entry)
                    count += len(entries)
            else:
                headers = await headers_of(source)
                if start is None or not_before_start(headers, start) != start:
                    note_compacted(start_in(headers) + 1)
                read = None
                if isinstance(source, History):
                    read = partial(source.records, follow=follow)
                async for entry in selected(source, selection, read):
                    (print_json if call.json else shown.print_entry)(entry)
                    count += 1
    if not count and not call.json and not follow:
        note("no such refusals" if refused else "no such events")


async def replay(
    *,
    at: When = None,
    since: When = None,
    redecide: Switch = False,
    policy: Name = None,
    file: From = None,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Show the cell as it was. This never writes to it.

    With --json it prints {"seq", "time", "hosts", "instances", "volumes"}. With --since that is
    {"since", "seq", "changes"}, each with a noun, a name, and the fields that differ in before and
    after. With --redecide it is {"seq", "placements", "kept", "differences"}; kept counts the
    instances that kept their place through a conflict, and are taken as given. Under another
    --policy, their batch is planned whole.

    Parameters
    ----------
    at
        A record's number, a time (2026-03-01T14:30Z) or a time ago (10m). By default, the end.
    since
        Show only what changed from this point to that.
    redecide
        Run each placement again on the state that it saw, and list those that would differ.
    policy
        Redecide under this policy, and not under each placement's own.
    """
    last, first = end_of(at), start_of(since)
    if policy is not None and not redecide:
        raise Invalid("--policy says how to decide again: add --redecide")
    async with _reading(file, call, timeout) as source:
        start, end = await locate(source, first), await locate(source, last)
        past = Replay(source)
        if redecide:
            found = await redeciding.redecide(source, policy, start, end)
            (print_json if call.json else shown.print_redecided)(found)
            note_compacted(start_in(await headers_of(source)) + 1)
        elif start is None:
            (print_json if call.json else shown.print_state)(await past.seek(end))
        else:
            changed = changes(await past.seek(start), await past.seek(end))
            (print_json if call.json else shown.print_changes)(changed)


async def explain(
    subject: Annotated[str, Parameter(name="NAME-OR-REQUEST-ID")],
    /,
    *,
    file: From = None,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Show a timeline, and run the planner again on the state that each placement or refusal saw.

    It shows the last five placements and the last three refusals. Hosts are ranked for the instance
    that you name, as they were once those before it in its batch were placed; for a whole batch,
    for its first. With --json, a placement's cause has kind, host, request_id and actor. For a
    project's member, the planner is not run again.

    Parameters
    ----------
    subject
        An instance, a volume or a batch, even one that is gone; or a request id.
    """
    async with _reading(file, call, timeout) as source:
        if past := await _members_past(source):
            explanation = await past.explain(subject)
        else:
            explanation = await explaining.explain(source, subject, project_named(call))
    (print_json if call.json else shown.print_explanation)(explanation)
    note_compacted(explanation.first)
