"""What a release has written or sent, every later one must read, and take to mean the same."""

import json
from typing import Literal

import msgspec
import pytest

from moorage.messages.records import Asked
from moorage.replay.entries import KINDS, entries
from moorage.replay.explain import explain
from moorage.replay.redecide import redecide
from moorage.replay.states import Replay
from moorage.replay.verify import verify
from tests.compatibility import formats
from tests.compatibility.formats import UPDATE, breaks, lost, schemas
from tests.replay.stories import export_of

each_export = pytest.mark.parametrize("path", formats.exports(), ids=lambda path: path.stem)


def as_json(value):
    return json.loads(msgspec.json.encode(value))


@each_export
async def test_export_gives_the_state_that_it_gave_when_it_was_written(path):
    export = export_of(path.read_bytes())

    state = await Replay(export).seek()

    assert lost(json.loads(path.with_suffix(".state.json").read_text()), as_json(state)) == []
    assert (await verify(export)).seq == state.seq
    assert (await explain(export, "refused")).refusals[0].now.refusal
    urls = [] if path.stem == "export-1" else ["https://images.example/tiny?signature=1"]
    # They are in the order of their digests, which differs whenever the fixture is made afresh.
    assert sorted(each.content.user_data for each in export.user_data()) == ["#cloud-config", *urls]
    # A later planner may choose otherwise, but it must be able to decide each one.
    assert [each.refusal for each in (await redecide(export)).differences if each.refusal] == []


async def test_exports_hold_every_kind_of_event():
    found = set()
    for path in formats.exports():
        found |= {each.kind async for each in entries(export_of(path.read_bytes()).records())}

    assert found == set(KINDS), UPDATE


def test_every_message_has_a_sample_that_is_read_without_loss():
    samples = formats.samples()

    assert {each["format"] for each in samples} == formats.MESSAGES.keys(), UPDATE
    for sample in samples:
        name, text = sample["format"], json.dumps(sample["message"], separators=",:")
        message = msgspec.json.decode(text, type=formats.MESSAGES[name])
        assert lost(sample["message"], as_json(message), name) == []
        if "digest" in sample:
            assert Asked.of(name.split()[0], message).digest == sample["digest"]


def test_schemas_have_only_grown():
    committed, now = json.loads(formats.SCHEMAS.read_text()), schemas()

    assert list(breaks(committed, now)) == []
    assert list(breaks(now, committed)) == [], f"they have grown; {UPDATE}"


def thing(*fields, **options):
    inner = msgspec.defstruct("Thing", fields, kw_only=True, **options)
    return schemas({"message": msgspec.defstruct("Outer", [("things", list[inner] | None)])})


NAME, STATE, SIZE = ("name", str), ("state", Literal["on", "off"]), ("size", int, 1)


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (thing(NAME, STATE, SIZE, ("more", int, 0)), None),
        (thing(NAME, ("state", Literal["on", "off", "idle"]), ("size", int | None, 1)), None),
        (thing(STATE, SIZE), "Thing.name is gone"),
        (thing(NAME, STATE, SIZE, ("more", int)), "Thing.more was not required"),
        (thing(("name", str, ""), STATE, SIZE), "Thing.name was required"),
        (thing(NAME, STATE, ("size", int, 2)), "Thing.size has another default"),
        (thing(("name", int), STATE, SIZE), "Thing.name can no longer be string"),
        (thing(NAME, ("state", Literal["on"]), SIZE), "Thing.state can no longer be off"),
        (thing(NAME, STATE, SIZE, forbid_unknown_fields=True), "Thing no longer ignores"),
    ],
)
def test_incompatible_change_is_noticed(changed, words):
    found = list(breaks(thing(NAME, STATE, SIZE), changed))

    assert any(each.startswith(words) for each in found) if words else found == []
