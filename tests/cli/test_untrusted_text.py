"""No text from a user, a host or an old ledger becomes a line or an escape sequence."""

import json
import typing

import msgspec
import pytest

from moorage.cli.render.history import print_explanation
from moorage.cli.render.hosts import print_host
from moorage.cli.render.instances import print_instance
from moorage.cli.render.output import note, print_error, print_json, say
from moorage.client import Failed, GpuRequest, Invalid, NoCapacity
from moorage.domain.constraints import Constraint
from moorage.messages import commands
from moorage.messages.codec import decode, encode
from moorage.messages.operations import CREATE_VOLUME, OPERATIONS
from moorage.replay.explain import explain
from moorage.replay.redecide import redecide
from moorage.state.views.instances import instance_view
from tests.harness import eventually, host, offline, pool, vm, volume

FORGERY = "x\nforged\n  forged\x9b2J\x1b[2J\u2028"
PLACE = {
    **dict.fromkeys(("storage", "node_pool", "host"), "a"),
    "constraints": [{"attribute": "meta.a", "operator": "=", "value": "a"}],
}
TEXTS = PLACE | {
    **dict.fromkeys(("request_id", "name", "image", "anti_affinity", "to", "volume"), "a"),
    **dict.fromkeys(("instance", "after", "about", "key", "project", "owner", "user"), "a"),
    **dict.fromkeys(("card", "reason"), "a"),
    **dict.fromkeys(("volumes", "networks", "names", "ids", "cdroms", "unset_labels"), ("a",)),
    **dict.fromkeys(("sha256", "unpacked_sha256", "digest"), "0" * 64),
    "archived_id": "0" * 32,
    "labels": {"a": "a"},
    "parameters": {"a": "a"},
    "set_labels": {"b": "a"},
    "subnet": "10.0.0.0/24",
    "gateway": "10.0.0.1",
    "dns": ["10.0.0.1"],
    "range": "10.0.0.2-10.0.0.9",
    "share": {"a": 1},
    "gpus": [{"profile": "T4-4Q"}],
    "ssh_keys": ["ssh-ed25519 AAAAC3 a"],
    "spread_by": "meta.a",
    "source": "/a",
    **dict.fromkeys(("since", "until"), "1"),
    "by": "label:a",
    "session": "a/a",
    "file_id": "a",
}
OTHERS = {
    "before": 2,
    "part": "state",
    "vcpus": 1,
    "memory_mib": 1,
    "size_mib": 1,
    "format": "raw",
    "accept_data_loss": True,
}


def is_text(kind):
    return kind in (str, Constraint, GpuRequest) or any(map(is_text, typing.get_args(kind)))


def forgeries(value, text):
    """The value with `text` added to one of its strings, for each of them."""
    match value:
        case str():
            yield value + text
        case list() | tuple():
            yield from ([each] for each in forgeries(value[0], text))
        case dict():
            for key, inner in value.items():
                yield value | {key + text: inner}
                yield from (value | {key: each} for each in forgeries(inner, text))


@pytest.mark.parametrize("control", ["\n", "\x9b", "\u2028"])
def test_every_text_of_every_request_must_be_printable(control):
    for operation in OPERATIONS.values():
        kind = operation.request
        texts = {each.name for each in msgspec.structs.fields(kind) if is_text(each.type)}
        assert texts - {"user_data"} <= TEXTS.keys(), "give the new field a sample"
        full = {key: OTHERS[key] for key in kind.__struct_fields__ if key in OTHERS}
        full |= {key: TEXTS[key] for key in texts - {"user_data"}}
        either = ("names", "labels") if "names" in full else (None,)
        for body in ({key: full[key] for key in full if key != left} for left in either):
            decode(encode(body), kind)
            for forged in forgeries(body, control):
                with pytest.raises(Invalid):
                    decode(encode(forged), kind)


@pytest.mark.parametrize(
    "text",
    [
        "Salle\N{NO-BREAK SPACE}2",
        "\N{WOMAN}\N{ZERO WIDTH JOINER}\N{PERSONAL COMPUTER}",
        "\u0645\u06cc\N{ZERO WIDTH NON-JOINER}\u0631\u0648\u0645\N{RIGHT-TO-LEFT MARK}",
        "東京\N{IDEOGRAPHIC SPACE}第二",
        "\U0001fae9",  # An emoji of Unicode 16.
    ],
)
def test_text_of_any_script_is_taken_and_shown_as_it_is(text, capsys):
    planner = offline(host("gpu-1", meta={"room": text}, storage=[pool()]))
    there = (Constraint("meta.room", "=", text),)

    planner.create(vm("web", labels={"room": text}, constraints=there))
    planner.obey(CREATE_VOLUME, volume("data", parameters={"room": text}, constraints=there))

    print_instance(instance_view(planner.cell, planner.cell.instance("web")))
    assert f"room={text}\n" in capsys.readouterr().out


def test_a_change_of_direction_is_taken_and_reorders_no_line(capsys):
    say(vm("web", labels={"a": "b\N{RIGHT-TO-LEFT OVERRIDE}"}).labels["a"])

    assert capsys.readouterr().out == "b\\u202e\n"


def assert_harmless(output):
    assert "forged" in output
    for line in output.split("\n"):
        assert line.isprintable()
        assert not line.lstrip().startswith("forged")


async def test_old_commands_with_any_text_are_decided_again_and_forge_nothing(
    cell, capsys, monkeypatch
):
    await cell.add_host("gpu-1")
    await cell.add_host("gpu-2", meta={"rack": "a"})
    history, odd = cell.client.history, Constraint("meta.rack", "=", FORGERY)
    with monkeypatch.context() as older:
        older.setattr(commands.base, "require_text", lambda text, field: None)
        older.setattr("moorage.planning.explain.refusal.plain", str)
        with pytest.raises(NoCapacity):
            await cell.client.create_instances(vm("web", constraints=(odd,)))
        met = (Constraint("meta.rack", "set_contains_any", f"a,{FORGERY}"),)
        await cell.client.create_instances(vm("web", constraints=met))

    told = await eventually(lambda: explain(history, "web"), holds=lambda told: told.refusals)
    print_explanation(told)

    output = capsys.readouterr().out
    assert_harmless(output)
    assert output.count("this release decides the same") == 2
    assert not (await redecide(history)).differences
    with pytest.raises(Invalid, match="cannot be printed"):
        vm("new", constraints=(odd,))


async def test_a_hosts_report_forges_nothing(cell, capsys):
    await cell.add_host("gpu-1", gpus=["T4"])
    view = await cell.client.host("gpu-1")
    card = msgspec.structs.replace(view.cards[0], id=FORGERY, healthy=False, problem=FORGERY)

    print_host(msgspec.structs.replace(view, cards=(card,), problem=FORGERY))

    assert_harmless(capsys.readouterr().out)


def test_a_line_stays_one_line(capsys):
    say(FORGERY)
    note(FORGERY)

    for output in capsys.readouterr():
        assert_harmless(output)


def test_an_error_goes_on_only_in_indented_lines(capsys):
    print_error(Failed("web: no\nerror: forged\x9b\n  try again"), as_json=False)

    assert capsys.readouterr().err == "error: web: no\\nerror: forged\\x9b\n  try again\n"


def test_json_has_the_same_text_with_no_raw_control(capsys):
    print_json(text := f"é\x7f\x85{FORGERY}")

    output = capsys.readouterr().out
    assert_harmless(output)
    assert json.loads(output) == text


async def test_a_hosts_words_in_a_failed_wait_forge_nothing(cell):
    machine = await cell.add_host("gpu-1", storage=[pool()])
    machine.storage.refuse("create", FORGERY)

    with pytest.raises(Failed) as of_volume:
        await cell.client.create_volume(volume("data"))
    with pytest.raises(Failed) as of_instance:
        await cell.client.create_instances(vm("web", disks_mib=(1,)))

    assert_harmless(of_volume.value.message)
    assert_harmless(of_instance.value.message)
