"""All that the program prints goes through here, so that users' text always stays text."""

import functools
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from moorage.domain.errors import MoorageError, plain
from moorage.domain.names import natural_order
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.messages.codec import encode, encode_error

_STYLES = {
    **dict.fromkeys(("running", "ready", "attached"), "green"),
    **dict.fromkeys(("failed", "paused", "missing", "unknown", "suspect"), "red"),
}
_STATE_HEADING = "STATE"
_LINES_A_WRITE = 256
# DEL, the C1 controls and Unicode's two line breaks, in UTF-8. JSON lets them stand unescaped.
_RAW_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]")


def print_json(value: object) -> None:
    print_json_lines([value])


def print_json_lines(values: Iterable[object]) -> None:
    """Many in one write, since each write wakes whoever reads the pipe."""
    lines = map(_json_line, values)
    while data := b"".join(islice(lines, _LINES_A_WRITE)):
        # JSON is UTF-8, whatever the locale says.
        sys.stdout.buffer.write(_RAW_CONTROLS.sub(_json_escape, data))
        sys.stdout.buffer.flush()


def _json_escape(control: re.Match[bytes]) -> bytes:
    return b"\\u%04x" % ord(control[0].decode())


def _json_line(value: object) -> bytes:
    if isinstance(value, MoorageError):
        # A path from the environment need not be UTF-8.
        value.message = value.message.encode(errors="backslashreplace").decode()
        return encode_error(value) + b"\n"
    return encode(value) + b"\n"


def say(*lines: str) -> None:
    """Each argument is one line, whatever it holds."""
    print(*map(plain, lines), sep="\n", flush=True)


def note(*lines: str) -> None:
    """Tell the person something that is no part of the result."""
    sys.stdout.flush()  # Where both streams go to one file, the order is kept.
    print(*map(plain, lines), sep="\n", file=sys.stderr, flush=True)


def print_error(error: MoorageError, *, as_json: bool) -> None:
    if as_json:
        print_json(error)
    else:
        note(*error_lines(error))


def error_lines(error: MoorageError) -> list[str]:
    """A message goes on in indented lines. Any other line break is from text that it quotes."""
    first, *further = error.message.split("\n  ")
    return [f"error: {first}", *(f"  {line}" for line in further)]


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """A line for the headings and one for each row. No cell is ever cut or folded.

    A column with nothing in it is left out; any other empty cell shows a dash.
    """
    cells = [[plain("" if cell is None else str(cell)) for cell in row] for row in rows]
    columns = [
        _column(heading, [row[index] or "-" for row in cells])
        for index, heading in enumerate(headings)
        if any(row[index] for row in cells)
    ]
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]


def _column(heading: str, cells: list[str]) -> list[str]:
    width = max(map(len, [heading, *cells]))
    styles = _STYLES if heading == _STATE_HEADING else {}
    return [
        _styled(text, style) + " " * (width - len(text))
        for text, style in [(heading, "bold"), *((cell, styles.get(cell)) for cell in cells)]
    ]


def _styled(text: str, style: str | None) -> str:
    return _rendered(text, style) if style and sys.stdout.isatty() else text


@functools.cache
def _rendered(text: str, style: str) -> str:
    from rich import get_console

    console = get_console()
    with console.capture() as captured:
        console.out(text, style=style, end="", highlight=False)
    return captured.get()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    if lines := table(headings, rows):
        print(*lines, sep="\n")
    elif empty:
        note(empty)


def print_section(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table under what was printed before, if it has any rows."""
    if lines := table(headings, rows):
        print("", *lines, sep="\n")


def print_fields(fields: Mapping[str, object]) -> None:
    """One thing's facts, without those that it lacks."""
    present = {name: str(value) for name, value in fields.items() if value not in (None, "")}
    width = max(map(len, present))
    for name, value in present.items():
        print(f"{_styled(name, 'bold')}{' ' * (width - len(name))}  {plain(value)}")


def folded(lead: str, items: Sequence[str]) -> Iterator[str]:
    """A list after `lead`. On a terminal it is folded, but only between its items."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    line = lead + plain(items[0])
    for item in map(plain, items[1:]):
        if len(f"{line}, {item},") > width:
            yield f"{line},"
            line = " " * len(lead) + item
        else:
            line += f", {item}"
    yield line


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show_pairs(pairs: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in sorted(pairs.items()))


def print_by_project(
    headings: Sequence[str], rows: Sequence[tuple[str, Sequence[object]]], empty: str
) -> None:
    """Each row comes with its project, which gets a column unless all are in `default`."""
    if all(project == DEFAULT_PROJECT for project, _ in rows):
        print_table(headings, (row for _, row in rows), empty=empty)
    else:
        in_order = sorted(rows, key=lambda each: natural_order(each[0]))
        print_table(("PROJECT", *headings), ((project, *row) for project, row in in_order))
