"""Checkpoints as they are stored and served, and compaction.

A checkpoint is a header and its parts. A part is cut into pages that each fit a message.
"""

import hashlib
import re
from datetime import datetime
from typing import Literal, Self

from msgspec import Struct

from moorage.domain.errors import Invalid
from moorage.domain.names import require_hex, require_text
from moorage.messages.commands import Request
from moorage.messages.history import require_number
from moorage.messages.records import UnreadableLedger

CHECKPOINT_FORMAT = 1

PAGE_BYTES = 384 * 1024
"""In base64, a page still fits a reply."""

PartName = Literal["state", "requests", "answers", "usage", "index", "whole-state"]


class Part(Struct, frozen=True):
    digest: str
    pages: int

    @classmethod
    def of(cls, data: bytes) -> Self:
        return cls(hashlib.sha256(data).hexdigest(), len(pages_of(data)))


class CheckpointHeader(Struct, frozen=True, kw_only=True):
    format: int
    key: str
    """Its name in the store."""
    seq: int
    id: str
    """Of record `seq`. The checkpoint is worth nothing to a ledger that has another there."""
    time: datetime
    """That record's."""
    latest: datetime
    """The latest time of any record up to it, since the last restore or raised format."""
    since: int
    """Its index covers the records beyond this one."""
    is_base: bool
    """The records up to it are in an archive, and history starts here."""
    parts: dict[str, Part]

    @property
    def whole_state(self) -> PartName:
        """The part that has the state with no secret masked."""
        return "whole-state" if "whole-state" in self.parts else "state"

    def joined(self, name: PartName, pages: list[bytes]) -> bytes:
        if Part.of(data := b"".join(pages)) != self.parts[name]:
            raise UnreadableLedger(f"the checkpoint at record {self.seq} is damaged")
        return data


class ListedCheckpoint(Struct, frozen=True):
    header: CheckpointHeader
    may_concern: bool = True
    """False only if no record that its index covers concerns what was asked about."""


class ListCheckpoints(Request, frozen=True, kw_only=True):
    about: str | None = None
    """A name, an id, a request id or a kind of event."""
    after: int = 0
    """The `next` of the page before."""

    def check(self) -> None:
        require_number(self.after, "after")
        if self.about:
            require_text(self.about, "about")


class CheckpointList(Struct, frozen=True):
    items: tuple[ListedCheckpoint, ...]
    """Oldest first."""
    next: int | None


class ReadCheckpoint(Request, frozen=True, kw_only=True):
    key: str
    part: PartName
    """Only `ledger.checkpoint-whole` serves `whole-state`."""
    digest: str
    page: int = 0

    def check(self) -> None:
        require_number(self.page, "page")
        if not re.fullmatch(r"[0-9a-z-]{1,64}", self.key):
            raise Invalid("key must be that of a listed checkpoint")
        require_hex(self.digest, "digest", 64)


class CheckpointPage(Struct, frozen=True):
    data: bytes


class CompactLedger(Request, frozen=True, kw_only=True):
    """The caller vouches that it has archived the records that are to be dropped.

    While the work goes on the answer is `busy`; repeat the request.
    """

    before: int
    """The first record to keep."""
    archived_id: str
    """The id of the archive's record before that one."""

    def check(self) -> None:
        require_number(self.before, "before")
        if self.before < 2:
            raise Invalid("before must be 2 or more: no record comes before the first")
        require_hex(self.archived_id, "archived_id", 32)


class Compaction(Struct, frozen=True):
    first: int
    """The record with which the cell's history starts now."""


def pages_of(data: bytes) -> list[bytes]:
    return [data[at : at + PAGE_BYTES] for at in range(0, len(data), PAGE_BYTES)]
