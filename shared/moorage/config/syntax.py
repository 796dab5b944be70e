"""YAML and JSON as trees in which every value is still the text that was typed.

What `007` or `no` means depends on the field that it fills, so nothing is interpreted here.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from moorage.domain.errors import Invalid, quoted

Steps = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

_MAX_DEPTH = 64
_SPARE_VALUES = 100_000
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = {
    f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "seq", "map")
}
_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader

# A parser often stumbles some lines after one of these, and blames something else.
_USUAL_SUSPECTS = (
    (r"^(?:```|~~~)", "this is a Markdown fence; remove it"),
    (r"^[ \t]*/[/*]", "this kind of comment is neither JSON nor YAML; remove it"),
    (r"(?:^ *-?|:)\xa0", "there is a no-break space; type an ordinary one"),
    (r"^[ -]*\t[ \t]*[^\s#]", "YAML cannot be indented with tabs; use spaces"),
)


class BadSyntax(Invalid):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


class _RepeatedKey(Exception):
    pass


def parse(text: str) -> object:
    """Dicts, lists, text and None; from JSON also booleans."""
    if not _looks_like_json(text):
        return _Yaml(text).read()
    try:
        return json.loads(
            text, parse_int=str, parse_float=str, parse_constant=str, object_pairs_hook=_unique
        )
    except (_RepeatedKey, RecursionError):
        # JSON is YAML too, and that reader knows the line.
        return _Yaml(text).read()
    except json.JSONDecodeError as error:
        try:
            return _Yaml(text).read()
        except BadSyntax:
            if '":' not in text:
                raise
            found = quoted(text[error.pos :].partition("\n")[0][:20])
            message = f"not valid JSON ({error.msg[0].lower()}{error.msg[1:]}), at {found}"
            raise BadSyntax(message, error.lineno) from error


def line_of(text: str, steps: Steps) -> int | None:
    """Where a value is, or the alias that brought it. Only errors pay for finding out."""
    document = _Yaml(text)
    try:
        document.read()
    except BadSyntax:
        return None
    while steps and steps not in document.lines:
        steps = steps[:-1]
    return document.lines.get(steps)


def _looks_like_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _RepeatedKey
    return mapping


class _Yaml:
    """Reads PyYAML's events, as its loaders bound neither nesting nor aliases, and let the last
    of two equal keys win."""

    def __init__(self, text: str) -> None:
        self.lines: dict[Steps, int] = {}
        self._text = text.replace("\t", " ") if _looks_like_json(text) else text
        self._events: Iterator[Any] = yaml.parse(self._text, _LOADER)
        self._anchors: dict[str, tuple[object, int]] = {}
        self._values = 0

    def read(self) -> object:
        found = None
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    value = self._value(event, ())
                    if found is not None and value is not None:
                        raise _bad(event, "a second document starts here; keep one in a file")
                    found = found if value is None else value
        except yaml.MarkedYAMLError as error:
            raise self._explained(error) from error
        except yaml.reader.ReaderError as error:
            line = self._text.partition(chr(error.character))[0].count("\n") + 1
            raise BadSyntax("there is a control character; remove it", line) from error
        return found

    def _value(self, event: Any, steps: Steps) -> object:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if len(steps) > _MAX_DEPTH:
            raise _bad(event, f"values are nested past the limit of {_MAX_DEPTH} levels")
        if event.tag is not None and event.tag not in _PLAIN_TAGS:
            raise _bad(event, f"{quoted(event.tag)} is a YAML tag; remove it, or quote the value")
        before = self._values
        self._values += 1
        value: object
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.value in _NULLS and not event.style else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(steps)
        else:
            value = self._mapping(steps)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - before)
        return value

    def _alias(self, event: Any) -> object:
        if event.anchor not in self._anchors:
            raise _bad(event, f"*{event.anchor[:80]} names no anchor that is complete above it")
        value, size = self._anchors[event.anchor]
        self._values += size
        if self._values > _SPARE_VALUES + 4 * len(self._text):
            raise _bad(event, "aliases make this file far too large; use fewer of them")
        return value

    def _sequence(self, steps: Steps) -> list[object]:
        items: list[object] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self.lines[(*steps, len(items))] = _line(event)
            items.append(self._value(event, (*steps, len(items))))
        return items

    def _mapping(self, steps: Steps) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise _bad(event, "a key must be text")
            place = (*steps, event.value)
            if event.value in own:
                first = self.lines[place]
                raise _bad(event, f"{quoted(event.value)} is on line {first} already; keep one")
            self.lines[place] = _line(event)
            value = self._value(next(self._events), place)
            if event.value != "<<" or event.style:
                own[event.value] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _bad(event, "<< takes an object, or a list of objects")
                merged = source | merged
        return merged | own

    def _explained(self, error: yaml.MarkedYAMLError) -> BadSyntax:
        index = error.problem_mark.line if error.problem_mark else 0
        so_far = "\n".join(self._text.split("\n")[: index + 1])
        for pattern, message in _USUAL_SUSPECTS:
            if found := re.search(pattern, so_far, re.MULTILINE):
                return BadSyntax(message, so_far.count("\n", 0, found.start()) + 1)
        context = ""
        if error.context and error.context_mark:
            context = f", {error.context} from line {error.context_mark.line + 1}"
        return BadSyntax(
            f"not valid YAML ({error.problem}{context}); check indentation, quotes and brackets",
            index + 1,
        )


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _bad(event: Any, message: str) -> BadSyntax:
    return BadSyntax(message, _line(event))
