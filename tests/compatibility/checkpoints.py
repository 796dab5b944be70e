"""Stored checkpoints of the exports, and their schemas.

Until a release has written their format, delete fixtures/checkpoints-N.* and run the update.
"""

import json

import msgspec

from moorage.messages.checkpoints import CHECKPOINT_FORMAT, CheckpointHeader
from moorage.state.cell import Cell
from moorage.state.fold import fold
from moorage.state.history.checkpoint import Checkpoint, checkpoint_of
from moorage.state.history.checkpoint_parts import Answers, Packed, pack
from moorage.state.history.concerns import own_terms
from moorage.state.sharing.metering import Reading
from tests.compatibility.formats import FIXTURES, breaks, exports, schemas
from tests.replay.stories import export_of

FORMATS = {"header": CheckpointHeader, "state": Checkpoint, "answers": Answers, "usage": Reading}
STORED = FIXTURES / f"checkpoints-{CHECKPOINT_FORMAT}.jsonl"
SCHEMAS = STORED.with_suffix(".schemas.json")
AFRESH = (
    f"if no release has written checkpoint format {CHECKPOINT_FORMAT}, delete {STORED.stem}.* "
    "and run `python -m tests.compatibility.update`"
)


def stored():
    """Of every format: the name of an export, and a checkpoint of it."""
    paths = sorted(FIXTURES.glob("checkpoints-*.jsonl"))
    lines = (line for path in paths for line in path.read_bytes().splitlines())
    return [msgspec.json.decode(line, type=tuple[str, Packed]) for line in lines]


def answers_in(record):
    return {each.request_id: each.events for each in record.decisions}


def _filled(value, path=""):
    """The fields that hold something. Keys that are names or ids count as one field."""
    if isinstance(value, msgspec.Struct):
        for field in value.__struct_fields__:
            yield from _filled(getattr(value, field), f"{type(value).__name__}.{field}")
    elif isinstance(value, dict | list | tuple | frozenset):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _filled(each, path)
    elif value:
        yield path


async def update():
    """The fixture has a few checkpoints that together fill every field that the exports do."""
    now = schemas(FORMATS)
    if SCHEMAS.exists() and (broken := list(breaks(json.loads(SCHEMAS.read_text()), now))):
        raise SystemExit("\n".join(["these changes are not compatible:", *broken, AFRESH]))
    SCHEMAS.write_text(json.dumps(now, indent=1) + "\n")
    if STORED.exists():
        return
    candidates = []
    for path in exports():
        cell = Cell()
        async for record in export_of(path.read_bytes()).records():
            fold(cell, record)
            checkpoint = checkpoint_of(cell)
            candidates.append((set(_filled(checkpoint)), path.name, checkpoint, record))
    wanted = set().union(*(fields for fields, *_ in candidates))
    with STORED.open("wb") as file:
        while wanted:
            fields, name, checkpoint, record = max(candidates, key=lambda c: len(c[0] & wanted))
            wanted -= fields
            parts = {"terms": own_terms(record), "answers": answers_in(record)}
            packed = pack(checkpoint, record.time, record.time, **parts)
            file.write(msgspec.json.encode((name, packed)) + b"\n")
