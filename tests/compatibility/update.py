"""Adds to the fixtures what they lack. It changes nothing that they hold.

python -m tests.compatibility.update [--afresh]

--afresh throws them away first, which is right only for formats that no release has written.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import msgspec

from moorage.bus.connection import Bus
from moorage.messages import reports
from moorage.messages.commands import Command
from moorage.messages.records import Asked
from moorage.replay.entries import KINDS, entries
from moorage.replay.states import Replay
from moorage.runtime.logs import configure_logs
from tests.compatibility import checkpoints, formats
from tests.compatibility.story import tell
from tests.harness import running_cell
from tests.replay.stories import export_of

_LARGEST_SAMPLE = 12_000


async def kinds_in(data):
    return {entry.kind async for entry in entries(export_of(data).records())}


async def listen_to_the_story():
    """Its export, and of each message the one that has the most kinds of fields."""
    heard = {}

    def hear(name, message):
        text = msgspec.json.encode(message).decode()
        sample = {"format": name, "message": json.loads(text)}
        if isinstance(message, Command):
            sample["digest"] = Asked.of(name.split()[0], message).digest
        score = (len(text) < _LARGEST_SAMPLE, len(set(text.split('":'))), -len(text))
        if name in formats.MESSAGES and (name not in heard or score > heard[name][0]):
            heard[name] = score, sample

    async def request(bus, subject, body, *rest, real=Bus.request, **options):
        verb = subject.partition(".v1.")[2]
        verb = verb if verb in formats.OPERATIONS else verb.rpartition(".")[2]
        hear(f"{verb} request", body)
        hear(f"{verb} reply", reply := await real(bus, subject, body, *rest, **options))
        return reply

    async def publish(bus, subject, data=b"", real=Bus.publish):
        if subject.endswith(".beat"):
            hear("beat", msgspec.Raw(data))
        await real(bus, subject, data)

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(Bus, "request", request),
        patch.object(Bus, "publish", publish),
    ):
        async with running_cell(Path(folder), formats.records_of_format_1()[:1]) as cell:
            data = await tell(cell, Path(folder))
            asked = cell.bus.subjects.from_host("gpu-1", "revocations")
            await cell.bus.request(asked, reports.FetchRevocations(), reports.Revocations, 5)
            hear("notes", msgspec.Raw(await cell.machines["gpu-1"].machine.notebook.read()))
    return data, {name: sample for name, (_, sample) in heard.items()}


async def update():
    now = formats.schemas()
    committed = json.loads(formats.SCHEMAS.read_text()) if formats.SCHEMAS.exists() else now
    if broken := list(formats.breaks(committed, now)):
        sys.exit("these changes are not compatible:\n" + "\n".join(broken))
    formats.SCHEMAS.write_text(json.dumps(now, indent=1) + "\n")
    kinds = set(KINDS).difference(*[await kinds_in(p.read_bytes()) for p in formats.exports()])
    names = formats.MESSAGES.keys() - {each["format"] for each in formats.samples()}
    if not (kinds or names):
        return
    data, heard = await listen_to_the_story()
    if untold := sorted(kinds - await kinds_in(data)) + sorted(names - heard.keys()):
        sys.exit(f"tests/compatibility/story.py has no step with: {', '.join(untold)}")
    with formats.SAMPLES.open("a") as file:
        file.writelines(json.dumps(heard[name], separators=",:") + "\n" for name in sorted(names))
    if kinds:
        path = formats.FIXTURES / f"export-{len(formats.exports()) + 1}.jsonl"
        path.write_bytes(data)
        state = await Replay(export_of(data)).seek()
        path.with_suffix(".state.json").write_bytes(msgspec.json.encode(state) + b"\n")


if __name__ == "__main__":
    configure_logs("error")
    formats.FIXTURES.mkdir(exist_ok=True)
    for old in formats.FIXTURES.iterdir() if sys.argv[1:] == ["--afresh"] else ():
        old.unlink()
    asyncio.run(update())
    asyncio.run(checkpoints.update())
