"""The flags that name a point in history, or an export in which to look for it."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from moorage.cli.render.output import note
from moorage.messages.points import Typed, parse_point

When = Annotated[str | None, Parameter(metavar="POINT")]
From = Annotated[
    Path | None,
    Parameter(
        name="--from",
        metavar="FILE",
        allow_leading_hyphen=True,
        help="Read an export instead of the cell; - is standard input.",
    ),
]


def start_of(text: str | None) -> Typed | None:
    return None if text is None else parse_point(text)


def end_of(text: str | None) -> Typed | None:
    return None if text is None else parse_point(text, is_end=True)


def note_compacted(first: int) -> None:
    if first > 1:
        note(f"the records before {first} are compacted; read their archive with --from")
