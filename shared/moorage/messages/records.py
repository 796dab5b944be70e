"""A ledger's records, and their bytes.

A record is one JSON object whose first member is its `id`: the first 32 hex digits of the SHA-256
of the same text without that member. Each names its predecessor's id, so the ledger is a chain
in which no record can be edited, dropped or moved unnoticed.
"""

import hashlib
from datetime import datetime
from typing import Self

import msgspec
from msgspec import Raw, Struct

from moorage.domain.errors import Internal, NotFound
from moorage.domain.ids import RequestId
from moorage.domain.reasons import Cause
from moorage.messages.commands import Command
from moorage.messages.events import Event

FORMAT = 2

_ID_DIGITS = 32
_BEFORE_ID = b'{"id":"'
_BODY_AT = len(_BEFORE_ID) + _ID_DIGITS + len(b'",')


class UnreadableLedger(Internal):
    """Reading on would give a wrong state, so the reader stops."""


class Compacted(NotFound):
    """What was asked for is in an archive, and no longer in the cell."""

    @classmethod
    def before(cls, first: int) -> Self:
        return cls(
            f"the records before {first} are compacted; give a later point, or read the archive "
            "that `moorage ledger compact` wrote, with --from",
            first=first,
        )


class Asked(Struct, frozen=True, omit_defaults=True):
    """The command behind a decision."""

    verb: str
    digest: str
    command: Raw
    """Kept as text, so that the fold never depends on what one release accepts as a command."""
    member: str | None = None
    """Who asked, if it was in the role of a member."""

    @classmethod
    def of(cls, verb: str, command: Command, member: str | None = None) -> Self:
        """The digest is the same for two commands that ask the same, in this release and in later
        ones. It leaves secrets out, or a reader of the ledger could test guesses at them."""
        recorded = command.as_recorded()
        digest = hashlib.sha256(verb.encode() + msgspec.json.encode(recorded, order="sorted"))
        return cls(verb, digest.hexdigest()[:32], Raw(msgspec.json.encode(recorded)), member)


def request_key(request_id: RequestId, asked: Asked | None) -> RequestId:
    """What a request is remembered by. Each member has ids of their own, so that none can get
    another's answer, or learn which ids are taken. No user's id has a space in it."""
    return RequestId(f"{asked.member} {request_id}") if asked and asked.member else request_id


class Basis(Struct, frozen=True, omit_defaults=True):
    """The rest of a decider's context: with it, a decision can be made again."""

    saw: int
    """Its last attempt saw the records up to this one, and the earlier decisions of its own."""
    policy: str
    seed: str | None = None
    first_saw: int | None = None
    conflicts: int = 0
    kept: int = 0
    """How many of the first members have their place from an earlier attempt."""


class Decision(Struct, frozen=True, kw_only=True, omit_defaults=True):
    request_id: RequestId
    actor: str
    decider: str = ""
    """A command's verb, or the name of a reconciler or an observer. Format 1 has none."""
    asked: Asked | None = None
    key: str | None = None
    """The id or name of what a reconciler decided on."""
    cause: Cause | None = None
    basis: Basis | None = None
    events: tuple[Event, ...]

    @property
    def request_key(self) -> RequestId:
        return request_key(self.request_id, self.asked)


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str = ""
    format: int
    seq: int
    previous: str
    time: datetime
    code: str
    """The version of Moorage that wrote it."""
    decisions: tuple[Decision, ...]


class _Envelope(Struct):
    format: int
    id: str = ""
    code: str = "unknown"


def encode_record(record: Record) -> bytes:
    """The bytes of a record that has no id yet, with its id."""
    body = msgspec.json.encode(record)[1:]
    return b"".join((_BEFORE_ID, _id_of(body).encode(), b'",', body))


def decode_record(data: bytes, seq: int, *, may_be_masked: bool = False) -> Record:
    """Read what should be record `seq`."""
    try:
        record = msgspec.json.decode(data, type=Record)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _unreadable(data, seq, str(error)) from error
    if record.format > FORMAT:
        raise _unreadable(data, seq, f"it has format {record.format}")
    if record.id != _id_of(data[_BODY_AT:]) and not (may_be_masked and is_masked_record(data)):
        raise _edited(seq)
    if record.seq != seq:
        raise UnreadableLedger(f"record {record.seq} stands where record {seq} should")
    return record


def is_masked_record(data: bytes) -> bool:
    """Whether a URL's query was masked on the way to the reader, so that the id no longer fits."""
    return b"?***" in data and not data.startswith(_BEFORE_ID + _id_of(data[_BODY_AT:]).encode())


def _id_of(body: bytes) -> str:
    return hashlib.sha256(b"{" + body).hexdigest()[:_ID_DIGITS]


def _edited(seq: int) -> UnreadableLedger:
    return UnreadableLedger(f"record {seq} does not match its id: it was edited or damaged")


def _unreadable(data: bytes, seq: int, cause: str) -> UnreadableLedger:
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return UnreadableLedger(f"message {seq} of the ledger is not a record: {cause}")
    if envelope.format <= FORMAT and envelope.id != _id_of(data[_BODY_AT:]):
        return _edited(seq)
    return UnreadableLedger(
        f"record {seq}, written by Moorage {envelope.code} in format {envelope.format}, cannot be "
        f"read by this release, which knows format {FORMAT} ({cause}); upgrade it"
    )
