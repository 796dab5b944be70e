"""A compacted cell has nothing but its checkpoint, so every later release must read that whole."""

import json

import pytest

from moorage.state.cell import Cell
from moorage.state.fold import fold
from moorage.state.history.checkpoint import checkpoint_of
from moorage.state.history.checkpoint_parts import may_hold, pack, unpack, unpack_answers
from moorage.state.history.concerns import own_terms
from moorage.state.table import Index, Table
from tests.compatibility import checkpoints, formats
from tests.compatibility.checkpoints import AFRESH
from tests.compatibility.formats import UPDATE, breaks, schemas
from tests.replay.stories import export_of

NO_STATE = ("journal", "touched", "has_opened", "has_changed_a_lease", "_derived")
"""What lasts for one record, and indexes that are built from the rows at their first use."""


def contents(cell):
    """All that a cell holds, found by looking, so that a part which checkpoints lack shows."""

    def plain(part):
        match part:
            case Table():
                return dict(part.items())
            case Index():
                return {term: set(part[term]) for term in part.terms()}
        return vars(part) if hasattr(part, "dump") else part

    parts = {name: plain(part) for name, part in vars(cell).items()}
    rooms = {host.name: cell.rooms[host.name] for host in cell.hosts.values()}
    return parts | {"rooms": rooms} | dict.fromkeys(NO_STATE)


def loaded(header, parts):
    return unpack(header, parts[header.whole_state], parts["requests"])


async def folding(path):
    cell = Cell()
    async for record in export_of(path.read_bytes()).records():
        fold(cell, record)
        yield cell, record


@pytest.mark.parametrize("path", formats.exports(), ids=lambda path: path.stem)
async def test_checkpoint_at_any_record_holds_the_whole_state(path):
    async for cell, record in folding(path):
        packed = pack(checkpoint_of(cell), record.time, record.time)

        assert contents(loaded(*packed)) == contents(cell)


async def test_exports_change_every_part_of_the_state():
    """Or a checkpoint could leave one out, and the test above would not notice."""
    empty, changed = contents(Cell()), set(NO_STATE)
    for path in formats.exports():
        async for cell, _ in folding(path):
            changed |= {name for name, part in contents(cell).items() if part != empty[name]}

    assert empty.keys() - changed == set(), "add a step to tests/compatibility/story.py"


async def test_stored_checkpoint_gives_the_state_that_its_records_give():
    """So a new field of the state must have a default that is right for an old checkpoint."""
    assert checkpoints.STORED.exists(), UPDATE
    for name, (header, parts) in checkpoints.stored():
        async for cell, record in folding(formats.FIXTURES / name):  # noqa: B007
            if record.seq == header.seq:
                break

        assert record.id == header.id, AFRESH
        assert contents(loaded(header, parts)) == contents(cell), AFRESH
        assert unpack_answers(parts["answers"]) == checkpoints.answers_in(record)
        assert may_hold(parts["index"], next(own_terms(record)))
        assert all(header.joined(name, [data]) for name, data in parts.items())


def test_schemas_have_only_grown():
    committed, now = json.loads(checkpoints.SCHEMAS.read_text()), schemas(checkpoints.FORMATS)

    assert list(breaks(committed, now)) == [], AFRESH
    assert list(breaks(now, committed)) == [], f"they have grown; {UPDATE}"
