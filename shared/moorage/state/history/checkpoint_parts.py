"""The bytes of a checkpoint's parts. A later release reads them, so these formats only grow.

state        the `Checkpoint` without its requests, which only a service needs
requests     the requests that the cell remembers
answers      the events of the newest of those, once their records are compacted
usage        all that projects have used up to it, once those records are compacted
index        a hash of each word by which a record since the checkpoint before can be found
whole-state  for operators and services, if `state` masks a secret that release 0.1 recorded
"""

import contextlib
import gc
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from moorage.domain.ids import RequestId
from moorage.domain.storage.urls import mask_stored
from moorage.messages.checkpoints import CHECKPOINT_FORMAT, CheckpointHeader, Part
from moorage.messages.events import Event
from moorage.messages.records import UnreadableLedger
from moorage.state.cell import Cell
from moorage.state.history.checkpoint import Checkpoint, cell_of
from moorage.state.requests import SavedRequests
from moorage.state.sharing.metering import Reading

T = TypeVar("T")

Answers = dict[RequestId, tuple[Event, ...]]


class Packed(NamedTuple):
    header: CheckpointHeader
    parts: dict[str, bytes]


def pack(
    checkpoint: Checkpoint,
    time: datetime,
    latest: datetime,
    *,
    since: int | None = None,
    terms: Iterable[str] = (),
    answers: Answers | None = None,
    usage: Reading | None = None,
) -> Packed:
    """With `answers` it is a base."""
    # JSON holds whatever the ledger does. An old ledger may have numbers too long for msgpack.
    state = msgspec.json.encode(replace(checkpoint, requests=[]))
    texts = {"state": mask_stored(state), "requests": msgspec.json.encode(checkpoint.requests)}
    if texts["state"] != state:
        texts["whole-state"] = state
    if is_base := answers is not None:
        texts["answers"] = mask_stored(msgspec.json.encode(answers))
    if usage:
        texts["usage"] = msgspec.json.encode(usage)
    parts = {name: zlib.compress(text, level=1) for name, text in texts.items()}
    parts["index"] = b"".join(sorted(set(map(_hashed, terms))))
    header = CheckpointHeader(
        format=CHECKPOINT_FORMAT,
        key=key_of(checkpoint.seq, checkpoint.head_id, is_base=is_base),
        seq=checkpoint.seq,
        id=checkpoint.head_id,
        time=time,
        latest=latest,
        since=checkpoint.seq if since is None else since,
        is_base=is_base,
        parts={name: Part.of(data) for name, data in parts.items()},
    )
    return Packed(header, parts)


def key_of(seq: int, id: str, *, is_base: bool) -> str:
    return f"{seq}-{id}{'-base' * is_base}"


def unpack(header: CheckpointHeader, state: bytes, requests: bytes | None = None) -> Cell:
    if header.format > CHECKPOINT_FORMAT:
        raise UnreadableLedger(
            f"the checkpoint at record {header.seq} has format {header.format}, and this release "
            f"knows format {CHECKPOINT_FORMAT}; upgrade it"
        )
    with _without_collections():
        cell = cell_of(_unpacked(state, Checkpoint))
        if requests:
            cell.requests.load(_unpacked(requests, SavedRequests))
    if (cell.seq, cell.head_id) != (header.seq, header.id):
        raise UnreadableLedger(f"the checkpoint at record {header.seq} holds another state")
    return cell


def unpack_answers(data: bytes) -> Answers:
    return _unpacked(data, Answers)


def unpack_usage(data: bytes) -> Reading:
    return _unpacked(data, Reading)


def may_hold(index: bytes, term: str) -> bool:
    """A match by chance only costs a needless read."""
    return _hashed(term) in index


def _hashed(term: str) -> bytes:
    return zlib.crc32(term.encode(errors="replace")).to_bytes(4)


def _unpacked(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(zlib.decompress(data), type=kind)
    except (zlib.error, msgspec.DecodeError) as error:
        raise UnreadableLedger(f"a checkpoint cannot be read: {error}") from error


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Nothing that is loaded is garbage, and looking for some would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
