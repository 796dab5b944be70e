"""The stream of checkpoints. Each page has a subject of its own, and the header is stored last.

The stream and the ledger may each have been put back to any earlier time, so a checkpoint counts
only while the ledger shows that it has that very record.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
import nats.js.errors
import structlog
from msgspec.structs import replace

from moorage.domain.errors import Conflict, NotFound
from moorage.domain.ids import RequestId
from moorage.ledger import stores
from moorage.ledger.jetstream import jetstream
from moorage.ledger.names import checkpoint_stream, checkpoint_subject
from moorage.ledger.stream import BeyondHead, Stream
from moorage.messages.checkpoints import (
    CHECKPOINT_FORMAT,
    CheckpointHeader,
    ListedCheckpoint,
    PartName,
    pages_of,
)
from moorage.messages.events import Event
from moorage.messages.records import Compacted, UnreadableLedger, decode_record
from moorage.state.history.checkpoint_parts import Packed, may_hold, unpack, unpack_answers
from moorage.state.history.moments import Moment

T = TypeVar("T")
Item = TypeVar("Item")

_AT_ONCE = 32
_WITH_REQUESTS = 2
"""Of the newest checkpoints, so many keep the part that only a starting service needs."""

log = structlog.get_logger()


class _Stored(NamedTuple):
    seq: int
    key: str
    has_header: bool
    has_requests: bool

    @property
    def is_base(self) -> bool:
        return self.key.endswith("-base")


class Checkpoints:
    def __init__(self, ledger: Stream) -> None:
        self.ledger = ledger
        self._bus = ledger.bus
        self._stream = checkpoint_stream(ledger.bus)
        self._subject = partial(checkpoint_subject, ledger.bus)

    async def newest(self) -> Moment:
        """What a service starts from. With none that can be trusted, the state before record 1."""
        stored: list[_Stored] = []
        with _doing_without():
            stored = await self._stored()
        for each in reversed(stored):
            with _doing_without():
                if each.has_requests and (header := await self._trusted(each)):
                    moment = await self.load(header, remembering=True)
                    log.info("starting from a checkpoint", seq=header.seq)
                    return moment
        return Moment()

    async def load(self, header: CheckpointHeader, *, remembering: bool = False) -> Moment:
        state = await self.part(header, header.whole_state)
        requests = await self.part(header, "requests") if remembering else None
        cell = await asyncio.to_thread(unpack, header, state, requests)
        return Moment(cell, header.time, header.latest)

    async def headers(self) -> list[CheckpointHeader]:
        """Those of this ledger, oldest first. Once it is compacted, only the first is a base."""
        stored, kept = await self._stored(), (await self.ledger.info()).state.first_seq
        found: dict[int, CheckpointHeader] = {}
        usable = []
        for each, header in zip(stored, await _each(self._trusted, stored), strict=True):
            if header:
                found = {} if header.is_base else found
                found[header.seq] = header
                usable += [header] * each.has_requests
        headers = list(found.values())
        if kept > 1 and not any(each.is_base for each in headers):
            if not usable:
                raise UnreadableLedger(
                    f"the ledger starts at record {kept}, and has no checkpoint to start from; "
                    "restore the cell from an export"
                )
            # The base is lost, so history starts as early as it still can.
            first = usable[0]
            return [replace(first, is_base=True), *(h for h in headers if h.seq > first.seq)]
        return headers

    async def base(self) -> CheckpointHeader | None:
        for each in reversed(await self._stored()):
            if each.is_base and (header := await self._trusted(each)):
                return header
        return None

    async def listed(
        self, headers: Sequence[CheckpointHeader], about: str | None
    ) -> list[ListedCheckpoint]:
        async def look(header: CheckpointHeader) -> ListedCheckpoint:
            with contextlib.suppress(NotFound, UnreadableLedger):
                if about:
                    index = await self.part(header, "index")
                    return ListedCheckpoint(header, may_hold(index, about))
            return ListedCheckpoint(header)

        return await _each(look, headers)

    async def answer(self, request_id: RequestId, seq: int) -> tuple[Event, ...]:
        """The events of a request whose record, `seq`, is compacted."""
        if (base := await self.base()) and "answers" in base.parts:
            answers = await asyncio.to_thread(unpack_answers, await self.part(base, "answers"))
            if request_id in answers:
                return answers[request_id]
        raise Conflict(
            f"this request was carried out in record {seq}, and is not carried out again; that "
            "record is compacted, so only the archive can say what the request did",
            seq=seq,
        )

    async def part(self, header: CheckpointHeader, name: PartName) -> bytes:
        part = header.parts[name]
        pages = [await self.page(header.key, name, part.digest, n) for n in range(part.pages)]
        return header.joined(name, pages)

    async def page(self, key: str, name: PartName, digest: str, number: int) -> bytes:
        return await self._read(f"{key}.{name}.{digest}.{number}")

    async def save(self, packed: Packed) -> None:
        """Pages are named by their part's digest, so two that store one checkpoint do not clash."""
        header = packed.header
        for name, data in packed.parts.items():
            for number, page in enumerate(pages_of(data)):
                await self._write(f"{header.key}.{name}.{header.parts[name].digest}.{number}", page)
        await self._write(f"{header.key}.header", msgspec.json.encode(header))
        stored = await self._stored()
        spare = [s for s in stored if s.has_requests and not s.is_base and s.seq <= header.seq]
        for each in spare[:-_WITH_REQUESTS]:
            await self._purge(f"{each.key}.requests.>")
        size = sum(map(len, packed.parts.values()))
        log.info("stored a checkpoint", seq=header.seq, size=size)

    async def drop_before(self, base: CheckpointHeader) -> None:
        for each in await self._stored():
            if each.seq < base.seq:
                await self._purge(f"{each.key}.>")

    async def drop_all(self) -> None:
        await self._purge(">")

    async def _stored(self) -> list[_Stored]:
        """Oldest first, and a base after a plain checkpoint of the same record."""
        async with jetstream(self._bus, "checkpoints") as js:
            try:
                info = await js.stream_info(self._stream, subjects_filter=self._subject(">"))
            except nats.js.errors.NotFoundError:  # `init` of this release has yet to run.
                return []
        parts: dict[str, set[str]] = {}
        for subject in info.state.subjects or ():
            key, name, *_ = subject.removeprefix(self._subject("")).split(".")
            parts.setdefault(key, set()).add(name)
        return sorted(
            _Stored(int(key.partition("-")[0]), key, "header" in names, "requests" in names)
            for key, names in parts.items()
        )

    async def _trusted(self, stored: _Stored) -> CheckpointHeader | None:
        try:
            data = await self._read(f"{stored.key}.header") if stored.has_header else b""
            header = msgspec.json.decode(data, type=CheckpointHeader)
            if header.format <= CHECKPOINT_FORMAT and await self._id_of(header.seq) == header.id:
                return header
        except (NotFound, BeyondHead, UnreadableLedger, msgspec.DecodeError):
            pass
        return None

    async def _id_of(self, seq: int) -> str:
        try:
            return decode_record(await self.ledger.read(seq), seq).id
        except Compacted:
            return decode_record(await self.ledger.read(seq + 1), seq + 1).previous

    async def _read(self, name: str) -> bytes:
        async with jetstream(self._bus, "checkpoints") as js:
            try:
                return (await js.get_last_msg(self._stream, self._subject(name))).data or b""
            except nats.js.errors.NotFoundError as error:
                raise NotFound("that checkpoint is not stored, or no longer; try again") from error

    async def _write(self, name: str, data: bytes) -> None:
        async with jetstream(self._bus, "checkpoints") as js:
            try:
                await js.publish(self._subject(name), data)
            except nats.js.errors.APIError as error:
                stores.raise_if_full(error, "a checkpoint")
                raise

    async def _purge(self, names: str) -> None:
        async with jetstream(self._bus, "checkpoints") as js:
            await js.purge_stream(self._stream, subject=self._subject(names))


async def _each(call: Callable[[Item], Awaitable[T]], items: Sequence[Item]) -> list[T]:
    results: list[T] = []
    for at in range(0, len(items), _AT_ONCE):
        results += await asyncio.gather(*map(call, items[at : at + _AT_ONCE]))
    return results


@contextlib.contextmanager
def _doing_without() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever is wrong with one, an earlier one or the ledger serves.
        log.warning("a checkpoint is not used", cause=str(error))
