"""A cell's past: pages of its ledger, its refusals, and resuming it after a restore."""

from datetime import datetime
from typing import Any

from msgspec import Raw, Struct

from moorage.domain.errors import Invalid
from moorage.domain.ids import RequestId
from moorage.domain.names import require_hex
from moorage.domain.times import CellTime
from moorage.messages.commands import Command, Request
from moorage.messages.events import Event
from moorage.messages.queries import QueryInProject
from moorage.messages.records import Asked


class ReadLedger(Request, frozen=True, kw_only=True):
    after: int = 0
    wait: bool = False
    """If there is no record beyond `after` yet, wait up to 2 s for one."""

    def check(self) -> None:
        require_number(self.after, "after")


class LedgerPage(Struct, frozen=True):
    head: int
    """The ledger's last record."""
    records: tuple[Raw, ...]
    """Byte for byte as stored, so that the reader can check their ids. But `ledger.read` masks a
    URL's query that 0.1.0 stored, and such a record then does not match its id."""
    time: CellTime | None = None
    """On a page that has no records, and so has room for it."""


class Entry(Struct, frozen=True, kw_only=True):
    """An event, with the names of all that it concerns."""

    seq: int
    time: datetime
    kind: str
    request_id: str
    actor: str
    verb: str | None
    """The command that led to it, if one did."""
    instances: tuple[str, ...]
    """As PROJECT/NAME outside `default`, like `volumes`."""
    volumes: tuple[str, ...]
    hosts: tuple[str, ...]
    text: str
    """For people."""
    event: Event


class ReadProjectHistory(QueryInProject, frozen=True, kw_only=True):
    after: int = 0
    """A record's number, such as the `last` of the page before."""
    skip: int = 0
    """The `skip` of the page before."""
    wait: bool = False
    """If there is no record beyond `after` yet, wait a moment for one."""

    def check(self) -> None:
        require_number(self.after, "after")
        require_number(self.skip, "skip")


class ProjectHistoryPage(Struct, frozen=True, kw_only=True):
    project: str
    entries: tuple[Entry, ...]
    last: int
    """The page covers the records up to this one. It may have no entries."""
    skip: int
    """How many entries of the record after `last` have been given, if the page ends within it."""
    head: int
    first: int
    """The records before this one are compacted."""
    time: CellTime


class Refusal(Struct, frozen=True, kw_only=True):
    """A command that changed nothing, with all that is needed to decide it again."""

    time: datetime
    request_id: RequestId
    actor: str
    asked: Asked
    saw: int
    """It saw the records up to this one, and perhaps the first decisions of the next."""
    saw_id: str
    policy: str
    code: str
    message: str
    detail: dict[str, Any] = {}


class ListRefusals(Request, frozen=True, kw_only=True):
    before: int | None = None
    """The `next` of the page before."""

    def check(self) -> None:
        require_number(self.before or 0, "before")


class RefusalPage(Struct, frozen=True):
    items: tuple[Refusal, ...]
    """Newest first."""
    next: int | None


class ReadUserData(Request, frozen=True, kw_only=True):
    digest: str

    def check(self) -> None:
        require_hex(self.digest, "digest", 64)


class Resume(Command, frozen=True, kw_only=True):
    pass


class Finding(Struct, frozen=True):
    """A way in which the hosts differ from a restored ledger."""

    noun: str
    """instance, volume, snapshot, image, network, project, or guest for one that is no instance."""
    name: str
    host: str | None
    outcome: str
    """unknown, missing, moved, updated or adopted."""


class Resumption(Struct, frozen=True, kw_only=True):
    seq: int
    hosts: int
    obstacles: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    more_findings: int = 0
    """How many did not fit the message."""


def require_number(number: int, field: str) -> None:
    if not 0 <= number < 2**63:
        raise Invalid(f"{field} must be 0, or a number from an earlier reply")
