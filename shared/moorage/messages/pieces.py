"""Sending a page of a desired state that does not fit a message.

A claim carries its disks, and each disk its plugin's parameters, so one claim can be larger than
any message. Its page then goes as pieces of its JSON, each asked for like a page.
"""

import hashlib
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from moorage.domain.limits import MAX_MESSAGE_BYTES
from moorage.messages.codec import encode
from moorage.messages.reports import Desired, DesiredClaim, DesiredVolume, Piece

_ENVELOPE_BYTES = 4096
_PIECE_BYTES = (MAX_MESSAGE_BYTES - _ENVELOPE_BYTES) * 3 // 4  # They travel as base64.

_Items = tuple[tuple[DesiredClaim, ...], tuple[DesiredVolume, ...]]


def page_or_piece(page_after: Callable[[str | None], Desired], cursor: str | None) -> Desired:
    """The cursor of a piece is that of its page, the page's digest and an offset. So any replica
    can send the next piece, and a page that has changed meanwhile is sent from its start."""
    after, _, place = (cursor or "").partition("@")
    page = page_after(after or None)
    data = encode((page.claims, page.volumes))
    if len(data) <= MAX_MESSAGE_BYTES - _ENVELOPE_BYTES:
        return page
    digest = hashlib.sha256(data).hexdigest()[:32]
    starts = {f"{digest}:{start}": start for start in range(0, len(data), _PIECE_BYTES)}
    start = starts.get(place, 0)
    end = start + _PIECE_BYTES
    return replace(
        page,
        claims=(),
        volumes=(),
        piece=Piece(start, len(data), data[start:end]),
        next=f"{after}@{digest}:{end}" if end < len(data) else page.next,
    )


class Pieces:
    """The receiving end, for one run through the pages."""

    def __init__(self) -> None:
        self._data = b""

    def joined(self, page: Desired) -> Desired:
        """The last piece gets the items of its page, and the others stay empty."""
        if (piece := page.piece) is None:
            return page
        self._data = self._data[: piece.offset] + piece.data
        if len(self._data) < piece.total_bytes:
            return replace(page, piece=None)
        claims, volumes = msgspec.json.decode(self._data, type=_Items)
        return replace(page, piece=None, claims=claims, volumes=volumes)
