"""The files that users write, however their editors saved them."""

import io
import json
import sys
from pathlib import Path
from typing import TypeVar

from moorage.config.documents import Mistake, convert
from moorage.config.syntax import BadSyntax, line_of, parse
from moorage.domain.errors import Invalid
from moorage.domain.sizes import MIB

T = TypeVar("T")

MAX_FILE_BYTES = 64 * MIB


def read_text(path: Path | str) -> str:
    """The text, with no byte order mark and with \\n for every line end. `-` is standard input."""
    data = _read_bytes(path)
    encoding = json.detect_encoding(data)  # UTF-8, -16 or -32: YAML has the same rule as JSON.
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding).count("\n") + 1
        cause = f"this is not {error.encoding.upper()} text; save it as UTF-8"
        raise at_line(path, line, cause) from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise at_line(path, line, "a zero byte cannot be in text; save it as UTF-8")
    return text.lstrip("\ufeff")  # Some tools put a second mark before the first.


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
            raise Invalid(f"{_name(path)} is empty: {error.message}") from error
        raise at_line(path, line_of(text, error.steps), error.message) from error


def _read_bytes(path: Path | str) -> bytes:
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if sys.stdin else b""
        else:
            with Path(path).open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError as error:
        raise Invalid(f"cannot read {path}: there is no such file") from error
    except IsADirectoryError as error:
        raise Invalid(f"cannot read {path}: it is a folder; name a file") from error
    except OSError as error:
        raise Invalid(f"cannot read {_name(path)}: {error.strerror or error}") from error
    if len(data) > MAX_FILE_BYTES:
        raise Invalid(f"{_name(path)} is past the limit of {MAX_FILE_BYTES // MIB} MiB a file")
    return data


def _name(path: Path | str) -> str:
    return "standard input" if str(path) == "-" else str(path)


def at_line(path: Path | str, line: int | None, message: str) -> Invalid:
    return Invalid(f"{_name(path)}{f', line {line}' if line else ''}: {message}")
