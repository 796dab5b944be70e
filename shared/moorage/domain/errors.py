"""Every way in which a request can go wrong. The codes are permanent."""

import re
from collections.abc import Iterable, Sequence
from typing import ClassVar

MAX_ERROR_CHARS = 8192

# Controls, Unicode's two line breaks, and what UTF-8 or XML cannot hold. `str.isprintable` would
# also refuse the spaces and joiners that scripts need, and letters that are newer than Python.
_NOT_TEXT = r"\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff"
_CONTROL = f"[{_NOT_TEXT}]"
# Changes of direction are text, but on a terminal they would reorder the rest of the line.
_OBEYED = rf"[{_NOT_TEXT}\u202a-\u202e\u2066-\u2069]"


class MoorageError(Exception):
    """Says what was asked, what stood in the way, and what to try.

    `detail` holds further facts for programs, as JSON values.
    """

    code: ClassVar[str] = "internal"
    retryable: ClassVar[bool] = False

    def __init__(self, message: str, /, **detail: object) -> None:
        self.message = shortened(message, MAX_ERROR_CHARS)
        super().__init__(self.message)
        self.detail = detail

    def __str__(self) -> str:
        return self.message


class Invalid(MoorageError):
    """The input is wrong, whatever state the cell is in."""

    code = "invalid"


class NotFound(MoorageError):
    """The request names something that does not exist."""

    code = "not_found"


class Conflict(MoorageError):
    """The request contradicts something that exists."""

    code = "conflict"


class NoCapacity(MoorageError):
    """No host has room for the request, or none meets its rules."""

    code = "no_capacity"

    @property
    def fits(self) -> int:
        """How many instances of the batch would fit."""
        fits = self.detail.get("fits")
        return fits if isinstance(fits, int) else 0


class OverQuota(MoorageError):
    """The project would hold more than its share or one of its limits allows."""

    code = "over_quota"


class Undecided(MoorageError):
    """The planner reached its search bound, so it cannot say that the request does not fit."""

    code = "undecided"


class Busy(MoorageError):
    """Not accepted: nothing is in flight, so sending the request again is safe."""

    code = "busy"
    retryable = True


class OutcomeUnknown(MoorageError):
    """Accepted, with no result yet. Look first, or repeat it under the same request id."""

    code = "outcome_unknown"


class Unavailable(MoorageError):
    """The request reached no one who could act on it."""

    code = "unavailable"
    retryable = True


class Forbidden(MoorageError):
    """The caller's credentials or role do not allow the request."""

    code = "forbidden"


class Failed(MoorageError):
    """The request was recorded, and a host could not carry it out."""

    code = "failed"


class Internal(MoorageError):
    """A fault in Moorage itself. The service's log has the cause."""

    code = "internal"


def deleted_since(seq: int, deleted: Sequence[str], subjects: int) -> Conflict:
    """For a request that is in record `seq`, and of whose subjects the named ones are deleted."""
    which = f"{first_and_more(deleted)} {'have' if deleted[1:] else 'has'}"
    left = f" (not the other {subjects - len(deleted)})" if subjects > len(deleted) else ""
    return Conflict(
        f"this request was carried out in record {seq}, and {which} been deleted since{left}; "
        "nothing is done twice under one id, so use a new request id for what is missing",
        seq=seq,
        deleted=list(deleted),
    )


def first_and_more(names: Sequence[str]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else names[0]


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """The end of a message that offers the nearest known word, or nothing."""
    import difflib  # Only a mistake needs it.

    spellings = {word.casefold(): word for word in sorted(known)}
    nearest = difflib.get_close_matches(wanted[:100].casefold(), spellings, n=1)
    return f"; did you mean {spellings[nearest[0]]}?" if nearest else ""


def is_text(text: str) -> bool:
    """Whether it is one line, in any script, with no control character."""
    return text.isprintable() or re.search(_CONTROL, text) is None


def plain(text: str) -> str:
    """The text on one line, with whatever a terminal would obey spelled out."""
    if text.isprintable():
        return text
    return re.sub(_OBEYED, lambda found: repr(found[0])[1:-1], text)


def shortened(text: str, most_chars: int) -> str:
    """A long text loses its middle: what went wrong comes first, and its cause or cure last."""
    if len(text) <= most_chars:
        return text
    kept = (most_chars - len(" ... ")) // 2
    return f"{text[:kept]} ... {text[-kept:]}"


def quoted(text: str) -> str:
    """A user's text as it may stand in a message: escaped, and short."""
    return repr(text if len(text) <= 80 else f"{text[:77]}...")
