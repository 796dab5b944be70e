"""Cutting lists into pages that fit a message."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from moorage.messages.codec import encode
from moorage.messages.replies import Page

Row = TypeVar("Row")
Item = TypeVar("Item")

# A page ends with the item that crosses this, which leaves a message room for a large one.
PAGE_BYTES = 256 * 1024


def page_of(
    rows: Iterable[Row],
    key: Callable[[Row], str],
    view: Callable[[Row], Item],
    *,
    after: str | None,
    seq: int,
) -> Page[Item]:
    """The rows beyond `after`, by their unique key. One that stays is on exactly one page."""
    remaining = sorted((row for row in rows if after is None or key(row) > after), key=key)
    items, size = [], 0
    for row in remaining:
        items.append(view(row))
        size += len(encode(items[-1]))
        if size >= PAGE_BYTES and len(items) < len(remaining):
            return Page(seq, tuple(items), next=key(row))
    return Page(seq, tuple(items), next=None)


def in_parts(items: Iterable[Item], size_of: Callable[[Item], int]) -> list[list[Item]]:
    """All of the items, in order, cut where `page_of` would."""
    parts: list[list[Item]] = []
    size = PAGE_BYTES
    for item in items:
        if size >= PAGE_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(item)
        size += size_of(item)
    return parts
