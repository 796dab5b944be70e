"""Between bytes and messages, with errors that name the field and the cure."""

import math
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from moorage.domain import errors
from moorage.domain.errors import Invalid, MoorageError, quoted, suggestion
from moorage.domain.limits import MAX_MESSAGE_BYTES

T = TypeVar("T")

encode = msgspec.json.encode

_BOM = b"\xef\xbb\xbf"
_ERROR_START = b'{"error":'
_ERRORS = {kind.code: kind for kind in MoorageError.__subclasses__()}
_COMPLAINT = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$\.?(.*)`)?", re.DOTALL)
_PLAIN_WORDS = {
    "int": "a whole number",
    "float": "a number with a fraction",
    "decimal": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}


def decode(data: bytes, kind: type[T]) -> T:
    """Read a message that anyone may have sent."""
    require_sendable(len(data), "the message")
    try:
        return _decode(data.removeprefix(_BOM), kind)
    except msgspec.ValidationError as error:
        raise Invalid(explain(error, kind)) from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise Invalid(f"not valid JSON ({cause}); send one JSON object, in UTF-8") from error


def _decode(data: bytes, kind: type[T]) -> T:
    """JSON has one kind of number, so 2.0 is whole, as JSON Schema says too."""
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        if "got `float`" not in str(error):
            raise
    exact = msgspec.json.Decoder(float_hook=_whole_if_exact).decode(data)
    return msgspec.json.decode(encode(exact), type=kind)


def _whole_if_exact(text: str) -> int | float:
    number = float(text)
    if not math.isfinite(number):
        raise msgspec.DecodeError("a number is out of range")
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def require_sendable(size: int, what: str) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise Invalid(
            f"{what} takes {-(-size // 1024):,} KiB, past the limit of "
            f"{MAX_MESSAGE_BYTES // 1024} KiB a message; ask for less at a time"
        )


def explain(error: msgspec.ValidationError, kind: type) -> str:
    """Say in plain words what msgspec found wrong with a value that should be a `kind`."""
    match = _COMPLAINT.fullmatch(str(error))
    complaint, path = (match[1], match[2] or "") if match else (str(error), "")
    where = f" in {path}" if path else ""
    expected = list(_types_at(msgspec.inspect.type_info(kind), path))
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", complaint, re.DOTALL):
        fields = [
            field.encode_name
            for each in expected
            if isinstance(each, msgspec.inspect.StructType)
            for field in each.fields
        ]
        cure = suggestion(found[1], fields) or f"; the fields are {', '.join(sorted(fields))}"
        return f"unknown field {quoted(found[1])}{where}{cure}"
    if found := re.fullmatch(r"Object missing required field `(.*)`", complaint):
        return f"the field {found[1]} is missing{where}; add it"
    subject = path[:200] or "the whole"
    if found := re.fullmatch(r"Invalid enum value '?(.*?)'?", complaint, re.DOTALL):
        choices = [
            str(value)
            for each in expected
            if isinstance(each, msgspec.inspect.LiteralType)
            for value in each.values
        ]
        return f"{subject} must be one of {', '.join(choices)}, not {quoted(found[1])}"
    if found := re.fullmatch(r"Expected `(.*)`, got `(.*)`", complaint):
        wanted = [_PLAIN_WORDS.get(word, word) for word in found[1].split(" | ") if word != "null"]
        wanted_text = " or ".join(wanted).replace(_PLAIN_WORDS["float"], "a number")
        return f"{subject} must be {wanted_text}, not {_PLAIN_WORDS.get(found[2], found[2])}"
    return f"{subject}: {complaint[:200]}"


def _types_at(kind: msgspec.inspect.Type, path: str) -> Iterator[msgspec.inspect.Type]:
    """The types that are allowed at a path such as `gpus[0].count`."""
    step = re.match(r"\.?(\[[^\]]*\]|[^.\[]+)", path)
    rest = path[step.end() :] if step else ""
    match kind:
        case msgspec.inspect.UnionType(types=options):
            for option in options:
                yield from _types_at(option, path)
        case _ if step is None:
            yield kind
        case msgspec.inspect.StructType(fields=fields):
            for field in fields:
                if field.encode_name == step[1]:
                    yield from _types_at(field.type, rest)
        case (
            msgspec.inspect.CollectionType(item_type=inner)
            | msgspec.inspect.DictType(value_type=inner)
        ):
            yield from _types_at(inner, rest)


def encode_error(error: MoorageError) -> bytes:
    body = {"code": error.code, "message": error.message, "retryable": error.retryable}
    return encode({"error": body | error.detail})


def decode_reply(data: bytes, kind: type[T]) -> T:
    """Read a service's reply, or raise the error that it holds."""
    try:
        if not data.startswith(_ERROR_START):
            return msgspec.json.decode(data, type=kind)
        body = msgspec.json.decode(data, type=dict[str, dict[str, Any]])["error"]
    except msgspec.DecodeError as error:
        raise errors.Internal(f"the reply cannot be read: {error}") from error
    body.pop("retryable", None)
    raise _ERRORS.get(body.pop("code", ""), errors.Internal)(body.pop("message", ""), **body)
