"""The files that users write, however their editors saved them."""

import io
import json
import sys
from pathlib import Path

from moorage.domain.errors import Invalid
from moorage.domain.sizes import MIB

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
        raise Invalid(f"cannot read {name_of(path)}: {error.strerror or error}") from error
    if len(data) > MAX_FILE_BYTES:
        raise Invalid(f"{name_of(path)} is past the limit of {MAX_FILE_BYTES // MIB} MiB a file")
    return data


def name_of(path: Path | str) -> str:
    return "standard input" if str(path) == "-" else str(path)


def at_line(path: Path | str, line: int | None, message: str) -> Invalid:
    return Invalid(f"{name_of(path)}{f', line {line}' if line else ''}: {message}")
