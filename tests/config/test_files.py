import io
import json
import sys
from decimal import Decimal
from typing import Literal

import pytest
from msgspec import Struct

from moorage.config import files
from moorage.config.documents import read_document
from moorage.config.files import read_text
from moorage.domain.errors import Invalid
from moorage.domain.limits import require_positive

BOM = "\ufeff"


class Part(Struct, forbid_unknown_fields=True):
    name: str = ""
    size: int = 1
    kind: Literal["disk", "card"] = "disk"

    def __post_init__(self):
        require_positive(self.size, "size")


class Rig(Struct, forbid_unknown_fields=True):
    name: str
    cpus: int = 1
    ratio: Decimal = Decimal(1)
    pause_s: float | None = None
    spare: bool = False
    meta: dict[str, str] = {}
    parts: tuple[Part, ...] = ()
    named: dict[str, Part] = {}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "rig.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("marks", [0, 1, 2])
def test_text_is_the_same_however_it_was_saved(saved, encoding, line_end, marks):
    path = saved(f"{BOM * marks}café{line_end}two{line_end}".encode(encoding))

    assert read_text(path) == "café\ntwo\n"


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"name: piped\r\n")))

    assert read_document("-", Rig).name == "piped"


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(Invalid, match=r"missing\.yaml: there is no such file"):
        read_text(tmp_path / "missing.yaml")
    with pytest.raises(Invalid, match="it is a folder"):
        read_text(tmp_path)


def test_a_file_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1024 * 1024)

    with pytest.raises(Invalid, match="past the limit of 1 MiB"):
        read_text(saved("#" * (1024 * 1024 + 1)))


def test_text_fields_keep_what_was_typed(saved):
    text = "name: 007\nmeta: {rack: 1, lit: no, driver: 550.10, since: 2024-01-02, 5: 1:30}\n"

    rig = read_document(saved(text), Rig)

    assert rig.name == "007"
    assert rig.meta == {
        "rack": "1",
        "lit": "no",
        "driver": "550.10",
        "since": "2024-01-02",
        "5": "1:30",
    }


def test_other_fields_are_read_by_their_type(saved):
    rig = read_document(saved("{name: a, cpus: 010, ratio: 1.1, pause_s: 1e-1, spare: Yes}"), Rig)

    assert (rig.cpus, rig.ratio, rig.pause_s, rig.spare) == (10, Decimal("1.1"), 0.1, True)


def test_json_may_have_tabs_escapes_and_numbers_for_text(saved):
    text = '{\n\t"name":\t"\\ud83d\\ude00",\n\t"meta": {"driver": 550.10, "lit": true}\n}'

    rig = read_document(saved(text), Rig)

    assert rig == Rig("\N{GRINNING FACE}", meta={"driver": "550.10", "lit": "true"})


def test_an_empty_field_is_as_if_absent(saved):
    assert read_document(saved("---\nname: a\nmeta:\nparts: ~\ncpus:\n---\n"), Rig) == Rig("a")


def test_an_empty_file_serves_where_nothing_is_required(saved):
    assert read_document(saved("# nothing yet\n"), Part) == Part()


def test_anchors_and_merges_work(saved):
    text = "name: a\nparts:\n- &big {name: x, size: 9}\n- {name: y, <<: *big}\n- *big\n"

    assert read_document(saved(text), Rig).parts == (Part("x", 9), Part("y", 9), Part("x", 9))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("name: a\ncpus: many\n", "line 2: cpus must be a whole number, not 'many'"),
        ("name: a\ncpus: 262.144\n", "line 2: cpus must be a whole number"),
        ("name: a\npause_s: .nan\n", "line 2: pause_s must be a number"),
        ("name: a\n\ncpu: 2\n", "line 3: unknown field 'cpu'; did you mean cpus?"),
        ("name: a\ncpu:\n", "line 2: unknown field 'cpu'"),
        ("cpus: 2\n", "the field name is missing"),
        ("name: a\nparts:\n- size: 1\n- name: b\n  size: 0\n", "line 5: parts[1]: size must be 1"),
        ("name: a\nnamed:\n  x: {}\n  y:\n    kind: z\n", "line 5: named[y].kind must be one of"),
        ("name: a\nnamed:\n  x: 4\n", "line 3: named[x] must be an object, not '4'"),
        ("name: a\nmeta:\n  row: 1\n  rack: [a]\n", "line 4: meta[rack] must be text, not a list"),
        ("name: a\ncpus: 1\nname: b\n", "line 3: 'name' is on line 1 already"),
        ('{"name": "a",\n\t"name": "b"}', "line 2: 'name' is on line 1 already"),
        ('{"name": "a",\n\t"cpus": true}', "line 2: cpus must be a whole number"),
        ('{"name": "a"\n "cpus": 1}', "line 2: not valid JSON"),
        ("name: a\nmeta:\n\track: a\n", "line 3: YAML cannot be indented with tabs"),
        ("name:\xa0a\ncpus: 1\n", "line 1: there is a no-break space"),
        ("```yaml\nname: a\n```\n", "line 1: this is a Markdown fence"),
        ('// mine\n{\n"name": "a"}', "line 1: this kind of comment"),
        ("name: a\nparts: [{}\ncpus: 1\n", "line 3: not valid YAML"),
        ("name: a\n---\nname: b\n", "line 3: a second document"),
        ("name: !!python/name:os.sep ''\n", "is a YAML tag"),
        ("name: a\nmeta: &loop {rack: *loop}\n", "line 2: *loop names no anchor"),
        ("name: a\n\x07\n", "line 2: there is a control character"),
        ("# a\xa0note\nname: \x1b[1ma\n", "line 2: there is a control character"),
        ("- name: a\n", "must be an object, not a list"),
        ("\n\n", "is empty: the field name is missing"),
        pytest.param("- " * 100_000, "nested past the limit", id="deep"),
        pytest.param("[" * 100_000, "nest", id="deep-json"),
        pytest.param(f"name: a\ncpus: {'9' * 5000}", "must be a whole number", id="digits"),
        (b"name: a\nmeta: {town: Z\xfcrich}\n", "line 2: this is not UTF-8 text"),
        (BOM.encode() + b"name: a\r\n\xfc: b\r\n", "line 2: this is not UTF-8 text"),
        ("name: a\ncpus: 1".encode("utf-16")[:-1], "line 2: this is not UTF-16"),
        (b"name: a\n" + "cpus: 1\n".encode("utf-16-le"), "line 2: a zero byte cannot be in text"),
    ],
)
def test_a_mistake_is_told_with_its_file_line_and_field(saved, text, complaint):
    path = saved(text)

    with pytest.raises(Invalid) as refusal:
        read_document(path, Rig)

    assert refusal.value.message.startswith(str(path))
    assert complaint in refusal.value.message


def test_aliases_that_multiply_are_refused(saved):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, 20)]

    with pytest.raises(Invalid, match="aliases make this file far too large"):
        read_document(saved("\n".join(["l0: &l0 x", *levels])), Rig)


def test_large_json_is_read_whole(saved):
    parts = [{"name": f"p{n}", "size": n} for n in range(1, 20_001)]

    rig = read_document(saved(json.dumps({"name": "a", "parts": parts})), Rig)

    assert (len(rig.parts), rig.parts[-1]) == (20_000, Part("p20000", 20_000))
