"""From YAML or JSON to a Struct. Each field's type says how its text is read."""

import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import inspect

from moorage.config.files import at_line, name_of, read_text
from moorage.config.syntax import BadSyntax, Steps, line_of, parse
from moorage.domain.errors import Invalid, quoted
from moorage.messages.codec import explain

T = TypeVar("T")

_WHOLE = re.compile(r"([+-]?[0-9](?:_?[0-9]){0,30})(?:\.0{1,2})?")
"""Some people write a thousand as 1.000."""
_FRACTION = re.compile(r"[+-]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][+-]?[0-9]{1,2})?")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBERS = (inspect.IntType, inspect.FloatType, inspect.DecimalType)


class Mistake(Invalid):
    """Something wrong at a known place, so that the message can be given a line.

    A Struct's `__post_init__` may raise one, with the steps from that Struct to the value.
    """

    def __init__(self, message: str, *steps: str | int) -> None:
        super().__init__(message)
        self.steps = steps


def read_document(path: Path | str, kind: type[T]) -> T:
    """Read YAML or JSON. Where `kind` wants text it gets what was typed, be that 007 or no."""
    return parse_document(path, read_text(path), kind)


def parse_document(path: Path | str, text: str, kind: type[T]) -> T:
    try:
        tree = parse(text)
        return convert({} if tree is None else tree, kind)
    except BadSyntax as error:
        raise at_line(path, error.line, error.message) from error
    except Mistake as error:
        if tree is None:
            raise Invalid(f"{name_of(path)} is empty: {error.message}") from error
        raise at_line(path, line_of(text, error.steps), error.message) from error


def convert(tree: object, kind: type[T]) -> T:
    """Raises `Mistake`. An empty field is as if absent."""
    converter = _Converter(kind)
    return converter.build(converter.read(tree, inspect.type_info(kind), (), ""), kind, (), "")


class _Converter:
    """Builds the innermost Structs first, since msgspec would not say under which key one failed.

    `path` is `steps` as a message shows them.
    """

    def __init__(self, root: type) -> None:
        self._root = root
        self._fields: dict[type, dict[str, inspect.Type]] = {}

    def read(self, value: object, kind: inspect.Type, steps: Steps, path: str) -> object:
        options = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
        if isinstance(value, str | int | float):
            return _scalar(value, options)
        for option in options:
            match option, value:
                case inspect.StructType(), Mapping() if _tag_fits(option, value):
                    return self._struct(value, option, steps, path)
                case inspect.DictType(value_type=inner), Mapping():
                    return {
                        key: self._item(item, inner, (*steps, key), f"{path}[{key}]")
                        for key, item in value.items()
                    }
                case inspect.CollectionType(item_type=inner), list() | tuple():
                    return [
                        self._item(item, inner, (*steps, index), f"{path}[{index}]")
                        for index, item in enumerate(value)
                    ]
        return value

    def build(self, value: object, kind: type[T], steps: Steps, path: str) -> T:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise self._explained(error, value, steps, path) from error
        except UnicodeError as error:
            raise Mistake(f"{_prefix(path)}a \\u escape is not a character", *steps) from error
        except Invalid as error:
            # A check's message starts with the field that it is about.
            inner = (
                error.steps if isinstance(error, Mistake) else re.split(r"\W", error.message)[:1]
            )
            raise Mistake(f"{_prefix(path)}{error.message}", *steps, *inner) from error

    def _item(self, value: object, kind: inspect.Type, steps: Steps, path: str) -> object:
        item = self.read(value, kind, steps, path)
        if isinstance(kind, inspect.StrType) and not isinstance(item, str):
            return self.build(item, str, steps, path)
        if isinstance(kind, inspect.StructType) and not isinstance(item, kind.cls):
            return self.build(item, kind.cls, steps, path)
        return item

    def _struct(
        self, mapping: Mapping[str, object], kind: inspect.StructType, steps: Steps, path: str
    ) -> object:
        if kind.cls not in self._fields:
            self._fields[kind.cls] = {field.encode_name: field.type for field in kind.fields}
        fields = self._fields[kind.cls]
        values = {}
        for key, value in mapping.items():
            if key not in fields:
                values[key] = value
            elif value is not None:
                values[key] = self.read(value, fields[key], (*steps, key), f"{path}.{key}")
        return self.build(values, kind.cls, steps, path)

    def _explained(
        self, error: msgspec.ValidationError, value: object, steps: Steps, path: str
    ) -> Mistake:
        complaint, _, rest = str(error).removesuffix("`").partition(" - at `$")
        complaint = complaint if rest else str(error)
        message = explain(msgspec.ValidationError(f"{complaint} - at `${path}{rest}`"), self._root)
        unknown = re.search(r"unknown field `(.*)`", complaint)
        field = unknown[1] if unknown else "".join(re.findall(r"^\.(\w+)", rest))
        typed = value.get(field) if isinstance(value, dict) else value
        if isinstance(typed, str) and message.endswith(", not text"):
            message = message.removesuffix("text") + quoted(typed)
        return Mistake(message, *steps, field)


def _scalar(value: str | int | float, options: tuple[inspect.Type, ...]) -> object:
    if not isinstance(value, str):
        if len(options) == 1 and isinstance(options[0], inspect.StrType):
            return str(value).lower()
        return value
    for option in options:
        if isinstance(option, inspect.BoolType) and value.lower() in _TRUTHS:
            return _TRUTHS[value.lower()]
        if isinstance(option, _NUMBERS):
            if whole := _WHOLE.fullmatch(value):
                return int(whole[1])
            if _FRACTION.fullmatch(value):
                return Decimal(value) if isinstance(option, inspect.DecimalType) else float(value)
    return value


def _tag_fits(kind: inspect.StructType, mapping: Mapping[str, object]) -> bool:
    return kind.tag_field is None or mapping.get(kind.tag_field) == kind.tag


def _prefix(path: str) -> str:
    return f"{path.lstrip('.')[:200]}: " if path else ""
