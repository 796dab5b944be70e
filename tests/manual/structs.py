"""Tables of the fields of structs, and of the structs that those refer to."""

import enum
import types
import typing
from datetime import datetime
from decimal import Decimal

import msgspec

from moorage.messages.commands import Request
from tests.manual.markdown import code, member_docs, prose, table

_PLAIN = {
    str: "text",
    int: "integer",
    float: "number",
    Decimal: "number",
    bool: "boolean",
    bytes: "base64",
    datetime: "time",
    type(None): "null",
    msgspec.Raw: "JSON",
    object: "JSON",
    typing.Any: "JSON",
}


class Types:
    """Gives types their names, and remembers the structs that still need a section."""

    def __init__(self, opaque=None):
        self._words = _PLAIN | (opaque or {})
        self._named = {}

    def name(self, kind):
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if kind in self._words:
            return self._words[kind]
        if isinstance(kind, typing.TypeVar):
            return "the items"
        if isinstance(kind, typing.NewType):
            return self.name(kind.__supertype__)
        if origin is typing.Annotated:
            return self.name(arguments[0])
        if origin is typing.Literal:
            return " or ".join(map(code, arguments))
        if origin in (typing.Union, types.UnionType):
            return " or ".join(dict.fromkeys(map(self.name, arguments)))
        if origin in (tuple, list, frozenset):
            return f"list of {self.name(arguments[0])}"
        if origin is dict:
            keys = "" if self.name(arguments[0]) == "text" else f" from {self.name(arguments[0])}"
            return f"map{keys} {'to' if keys else 'of'} {self.name(arguments[1])}"
        if origin is not None:
            return f"{self.name(origin)} of {self.name(arguments[0])}"
        if issubclass(kind, enum.Enum):
            return " or ".join(code(each.value) for each in kind)
        name = kind.__name__.lstrip("_")
        assert self._named.setdefault(name, kind) is kind, f"two types are called {name}"
        return f"[{name}](#{name.lower()})"

    def rows(self, struct):
        for field in msgspec.structs.fields(struct):
            if field.name != "request_id" or not issubclass(struct, Request):
                meaning = prose(doc_of(struct, field.name))
                yield code(field.encode_name), self.name(field.type), _default(field), meaning

    def fields(self, struct):
        rows = list(self.rows(struct))
        return table(("Field", "Type", "Default", "Meaning"), rows) if rows else "It has no fields."

    def sections(self):
        """In alphabetical order. A struct's fields may name further structs."""
        done = {}
        while left := self._named.keys() - done.keys():
            for name in left:
                struct = self._named[name]
                parts = [f"### {name}", prose(vars(struct).get("__doc__")), self.fields(struct)]
                done[name] = "\n\n".join(filter(None, parts))
        return [done[name] for name in sorted(done)]


def doc_of(struct, field):
    owners = [each for each in struct.__mro__ if each.__module__.startswith("moorage.")]
    return next(filter(None, (member_docs(each).get(field) for each in owners)), "")


def _default(field):
    if field.required:
        return "required"
    if field.default in (msgspec.NODEFAULT, None, (), "") or isinstance(
        field.default, msgspec.Struct
    ):
        return ""
    return code(msgspec.json.encode(field.default).decode().strip('"'))
