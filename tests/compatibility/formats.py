"""Every format that is sent or stored, its JSON Schema, and which changes of one are compatible."""

import json
from pathlib import Path

import msgspec

from moorage.agent.notes import Pages
from moorage.messages import checkups, consoles, reports
from moorage.messages.operations import OPERATIONS
from moorage.messages.records import Record
from moorage.replay.exports import Line
from tests.replay.stories import export_of

FIXTURES = Path(__file__).with_name("fixtures")
SCHEMAS = FIXTURES / "schemas.json"
SAMPLES = FIXTURES / "messages.jsonl"
UPDATE = "run `python -m tests.compatibility.update`"

MESSAGES = {
    **{f"{verb} request": each.request for verb, each in OPERATIONS.items()},
    **{f"{verb} reply": each.reply for verb, each in OPERATIONS.items()},
    "beat": reports.Heartbeat,
    "report request": reports.Report,
    "report reply": reports.Desired,
    "cloud-init request": reports.FetchCloudInit,
    "cloud-init reply": reports.CloudInit,
    "image-url request": reports.FetchImageUrl,
    "image-url reply": reports.ImageUrl,
    "revocations request": reports.FetchRevocations,
    "revocations reply": reports.Revocations,
    "console request": reports.FetchConsole,
    "console reply": OPERATIONS["instance.logs"].reply,
    "console-open request": consoles.Attach,
    "console-open reply": consoles.Attached,
    **{f"console-{step} request": consoles.Exchange for step in ("read", "write", "close")},
    "check reply": checkups.Checkup,
    "notes": Pages,
}
FORMATS = MESSAGES | {"record": Record, "export line": Line}


_TAGS = ("event", "line", "reason")


def exports():
    return sorted(FIXTURES.glob("export-*.jsonl"))


def records_of_format_1():
    return list(export_of((FIXTURES / "export-1.jsonl").read_bytes()).stored())


def samples():
    lines = SAMPLES.read_text().splitlines() if SAMPLES.exists() else ()
    return [json.loads(line) for line in lines]


def schemas(formats=FORMATS):
    names = sorted(formats)
    roots, definitions = msgspec.json.schema_components([formats[name] for name in names])
    # Docstrings are no part of a format.
    for definition in definitions.values():
        definition.pop("description", None)
    whole = {"formats": dict(zip(names, roots, strict=True)), "$defs": definitions}
    return json.loads(msgspec.json.encode(whole, order="sorted"))


def breaks(old, new):
    """The ways in which `new` would not read what `old` wrote, or would mean something else."""
    seen = set()

    def options(schema, whole):
        """By JSON type, or by tag for the members of a tagged union."""
        if "$ref" in schema:
            return options(whole["$defs"][schema["$ref"].rpartition("/")[2]], whole)
        if "anyOf" in schema:
            return {k: v for each in schema["anyOf"] for k, v in options(each, whole).items()}
        tags = (schema.get("properties", {}).get(field, {}) for field in _TAGS)
        tag = next((each["enum"][0] for each in tags if "enum" in each), None)
        return {tag or schema.get("type", "value"): schema}

    def compare(before, after, path):
        if before.get("default") != after.get("default"):
            yield f"{path} has another default"
        now = options(after, new)
        for kind, was in options(before, old).items():
            if kind not in now:
                yield f"{path} can no longer be {kind}"
            elif (id(was), id(now[kind])) not in seen:
                seen.add((id(was), id(now[kind])))
                yield from compare_one(was, now[kind], was.get("title", path))

    def compare_one(was, now, path):
        for value in was.get("enum", ()):
            if value not in now.get("enum", [value]):
                yield f"{path} can no longer be {value}"
        if was.get("format") != now.get("format"):
            yield f"{path} has another format"
        for field in sorted(set(was.get("required", ())) ^ set(now.get("required", ()))):
            if field in now.get("properties", ()):
                yield f"{path}.{field} was {'not ' * (field in now['required'])}required"
        for field, schema in was.get("properties", {}).items():
            if field in now.get("properties", ()):
                yield from compare(schema, now["properties"][field], f"{path}.{field}")
            else:
                yield f"{path}.{field} is gone"
        for inner in ("items", "additionalProperties"):
            if isinstance(was.get(inner), dict) and isinstance(now.get(inner), dict):
                yield from compare(was[inner], now[inner], f"{path}[]")
        if was.get("additionalProperties", True) and now.get("additionalProperties") is False:
            yield f"{path} no longer ignores unknown fields"

    for name, schema in old["formats"].items():
        if name in new["formats"]:
            yield from compare(schema, new["formats"][name], name)
        else:
            yield f"{name} is gone"


def lost(old, new, path=""):
    """Where `new` does not say all that `old` does."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [p for key in old for p in lost(old[key], new.get(key, ...), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [p for pair in zip(old, new, strict=True) for p in lost(*pair, f"{path}[]")]
    return [] if old == new else [path]
