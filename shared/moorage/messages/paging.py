"""Cutting lists into pages that fit a message."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from moorage.messages.codec import encode
from moorage.messages.views import Page

Row = TypeVar("Row")
Item = TypeVar("Item")

# An item that is larger has a page to itself.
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
    items: list[Item] = []
    size = 0
    for row in remaining:
        size += len(encode(item := view(row)))
        if items and size > PAGE_BYTES:
            return Page(seq, tuple(items), next=key(remaining[len(items) - 1]))
        items.append(item)
    return Page(seq, tuple(items), next=None)


def in_parts(
    items: Iterable[Item], size_of: Callable[[Item], int], most_bytes: int = PAGE_BYTES
) -> list[list[Item]]:
    """All of the items, in order, cut where `page_of` would."""
    parts: list[list[Item]] = []
    size = 0
    for item in items:
        size += (added := size_of(item))
        if not parts or size > most_bytes:
            parts.append([])
            size = added
        parts[-1].append(item)
    return parts
