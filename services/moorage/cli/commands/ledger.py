"""moorage ledger"""

import contextlib
import sys
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli.flags import WAIT, Change, Switch, Timeout, Whole
from moorage.cli.invocation import Call, Invocation
from moorage.cli.points import From, When, end_of, note_compacted
from moorage.cli.render.output import counted, note, print_json, print_table, say
from moorage.cli.session import Session, asking, changing
from moorage.client.history import History
from moorage.domain.errors import Conflict
from moorage.ledger.clock import nats_time
from moorage.messages.event_wording import some
from moorage.messages.points import parse_point
from moorage.replay import archiving, exporting, restoring
from moorage.replay import verify as verifying
from moorage.replay.direct import Direct
from moorage.replay.exports import is_archive, open_export
from moorage.replay.keeping import place_to_keep
from moorage.replay.replacing import replacing, write_out
from moorage.replay.source import locate
from moorage.runtime.logs import configure_logs

app = App(name="ledger")

FileOrPipe = Annotated[Path, Parameter(allow_leading_hyphen=True)]
Directly = Annotated[
    Switch, Parameter(help="Read JetStream as a service would, for when the services are down.")
]

_FINDINGS = {
    ("guest", "unknown"): "unknown to the ledger: left as it is",
    ("image", "adopted"): "new: taken over as it is",
    ("instance", "adopted"): "new: taken over as it is",
    ("instance", "missing"): "on no host that has reported: stopped and released",
    ("instance", "moved"): "moved here: taken over as it is",
    ("instance", "updated"): "changed: taken over as it is",
    ("volume", "missing"): "on no host that has reported: kept for you to delete",
    ("volume", "adopted"): "new: taken over as it is",
}


@app.command
async def export(
    file: FileOrPipe,
    /,
    *,
    at: When = None,
    with_user_data: Switch = False,
    direct: Directly = False,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Write the ledger and the refusals to a file: the cell's backup, and all that replay needs.

    Only the file's owner can read it. It is JSON Lines: a header, the base checkpoint of a
    compacted ledger, the records byte for byte, any user data, the refusals, and an end line.

    Parameters
    ----------
    file
        It is replaced once the export is whole, unless it is an archive. If it has records that
        the new export lacks, it is kept, with its time in its name. - is standard output.
    at
        End at this record or time.
    with_user_data
        Include the secrets: user data, SSH keys, and the queries and logins of images' URLs.
    """
    typed = end_of(at)
    if str(file) != "-" and is_archive(file):
        raise Conflict(
            f"{file} is an archive, whose records the cell has dropped; name another file"
        )
    with (
        contextlib.nullcontext(sys.stdout.buffer) if str(file) == "-" else replacing(file) as output
    ):
        async with _live(call, timeout, direct=direct) as live:
            until = await locate(live, typed)
            done = await exporting.export(live, output, until=until, with_user_data=with_user_data)
            kept = None if str(file) == "-" else await place_to_keep(file, live, done.seq)
        if kept:
            write_out(output)  # If that fails, the old file still has its name.
            file.resolve().rename(kept)
            note(f"{file} had records that the new export lacks, so it is kept as {kept}")
    if str(file) != "-":
        if call.json:
            print_json(done)
        else:
            say(f"exported the ledger up to record {done.seq} to {file}")
    if done.user_data_left_out and not with_user_data:
        note("user data, SSH keys and the secrets in images' URLs were left out")
    elif done.user_data_left_out:
        note("some user data, SSH keys or images' URLs are missing: the cell no longer has them")


@app.command
async def verify(
    *, file: From = None, direct: Directly = False, timeout: Timeout = None, call: Call
) -> None:
    """Check the chain of records, and every invariant after every event.

    It names the first record that fails. A file that was cut short, edited or reordered is refused
    with its line.
    """
    if file is None:
        async with _live(call, timeout, direct=direct) as live:
            done = await verifying.verify(live)
    else:
        with open_export(file) as exported:
            done = await verifying.verify(exported)
    if call.json:
        print_json(done)
    else:
        records = f"{done.seq - done.first + 1:,} records with {done.events:,} events"
        say(f"{records}: the chain and every invariant hold")
        note_compacted(done.first)


@app.command
async def compact(
    *,
    before: Annotated[str, Parameter(metavar="POINT")],
    archive: Annotated[FileOrPipe, Parameter(metavar="FILE")],
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Move old records from the cell to an archive, which --from reads. It is safe to repeat.

    The last record always stays. An archive is an export without user data, and can be read without
    the earlier ones. A file that exists must be an archive that ends where the cell's history
    starts, or later. It is then written anew, so give each run a name of its own.

    A paused cell is not compacted, nor a cluster while a replica is away or behind. NATS needs room
    for one more checkpoint. With --json it prints {"first", "archived"}: the first record that is
    left, and how many were moved.

    Parameters
    ----------
    before
        The first record to keep, or a time (2026-03-01T14:30Z) or a time ago (90d).
    archive
        It is written and read back before anything is dropped. One that exists is continued.
    """
    typed = parse_point(before)
    async with asking(call, timeout) as client:
        point = await locate(client.history, typed)
        done = await archiving.compact(client.history, point, archive)
    if call.json:
        print_json(done)
    else:
        moved = f"{counted(done.archived, 'record')} to {archive}" if done.archived else "nothing"
        say(f"moved {moved}; the cell's history starts at record {done.first}")


@app.command
async def restore(
    file: FileOrPipe,
    /,
    *,
    at: When = None,
    replicas: Whole | None = None,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Make an empty cell the one that was exported. It stays paused until `ledger resume`.

    It needs a service's credentials, and no `init`. It never replaces a ledger that holds more than
    `init` wrote. The file is checked before NATS is touched. If the restore fails later, services
    refuse the cell until it has been run again to its end.

    With --json, without_user_data and without_urls name what lacks a secret that the file left out.

    Parameters
    ----------
    file
        - is standard input.
    at
        Leave out what came after this record or time.
    replicas
        As for `init`.
    """
    configure_logs("warning")
    typed = end_of(at)
    with open_export(file) as exported:
        async with Session(call, timeout, None).bus() as bus:
            bus.require_service("ledger restore")
            if isinstance(typed, timedelta):
                typed = await nats_time(bus) - typed
            until = await locate(exported, typed)
            done = await restoring.restore(bus, exported, until=until, replicas=replicas)
    if call.json:
        print_json(done)
    else:
        say(f"cell {bus.subjects.cell} is restored up to record {done.seq}, and paused")
        say("start its services, and then run `moorage ledger resume --dry-run`")
    if done.without_user_data:
        note(
            f"the export lacks the user data and keys of {some(done.without_user_data)}: "
            "their hosts will hand back what they hold"
        )
    if done.without_urls:
        note(
            f"the export lacks the secrets in the URLs of {some(done.without_urls)}: "
            "run `moorage image add` again for each, with its whole URL"
        )


@app.command
async def resume(*, dry_run: Switch = False, change: Change = WAIT, call: Call) -> None:
    """Bring a paused cell up to what its hosts know, and let their agents work again.

    Parameters
    ----------
    dry_run
        Only show how the hosts differ from the ledger, and what stands in the way.
    """
    async with changing(call, change) as (client, request_id):
        done = await (client.plan_resume() if dry_run else client.resume(request_id=request_id))
    if call.json:
        print_json(done)
        return
    print_table(
        ("KIND", "NAME", "HOST", "FINDING"),
        (
            (f.noun, f.name, f.host, _FINDINGS.get((f.noun, f.outcome), f.outcome))
            for f in done.findings
        ),
        empty="no host that has reported differs from the ledger",
    )
    if done.more_findings:
        say(f"and {done.more_findings:,} more")
    for obstacle in done.obstacles:
        say(f"in the way: {obstacle}")
    if not done.obstacles:
        verdict = "can be resumed" if dry_run else "is resumed"
        say(f"all {done.hosts} hosts have reported or are fenced: the cell {verdict}")


@contextlib.asynccontextmanager
async def _live(
    call: Invocation, timeout: float | None, *, direct: bool
) -> AsyncIterator[History | Direct]:
    if direct:
        async with Session(call, timeout, None).bus() as bus:
            bus.require_service("--direct")
            yield Direct(bus)
    else:
        async with asking(call, timeout) as client:
            yield client.history
