"""Checkpoints, so that a service need not read a long ledger. They are a cache, and nothing more.

One is stored under a digest of the code that folds, so a release never reads another's.
"""

import asyncio
import contextlib
import functools
import gc
import hashlib
import io
import random
import zlib
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable

import msgspec
import nats.js.errors
import structlog
from nats.js import JetStreamContext, api

from moorage.bus.connection import Bus
from moorage.domain.sizes import MIB
from moorage.ledger.jetstream import jetstream
from moorage.ledger.stream import CODE_VERSION, Stream
from moorage.messages.records import decode_record
from moorage.state.cell import Cell
from moorage.state.checkpoint import Checkpoint, cell_of, checkpoint_of

EVERY_BYTES = 4 * MIB
"""How far the ledger may grow beyond the last checkpoint: under a second of reading."""

_FOLDING_CODE = ("moorage.domain", "moorage.messages", "moorage.state")
_LOOK_EVERY_S = 5
_LOAD_WITHIN_S = 10
_SAVE_WITHIN_S = 120
# This clears away those of earlier releases. One that is still wanted is then made again.
_KEPT_FOR_S = 7 * 24 * 3600

log = structlog.get_logger()


class Checkpoints:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._bucket = bus.subjects.checkpoint_bucket
        self._name = fingerprint()
        self._is_bad = False

    async def load(self, stream: Stream) -> Cell:
        """The state at the checkpoint; with none that can be trusted, the state before record 1."""
        try:
            if (data := await self._read()) is None:
                return Cell()
            with _without_collections():
                cell = cell_of(unpack(data))
            if decode_record(await stream.read(cell.seq), cell.seq).id != cell.head_id:
                raise ValueError(f"the ledger has another record {cell.seq}")
        except Exception as error:  # Whatever is wrong with a cache, the ledger is still right.
            log.warning("the checkpoint is not used; reading the whole ledger", cause=str(error))
            self._is_bad = True
            return Cell()
        log.info("starting from a checkpoint", seq=cell.seq)
        return cell

    async def keep(self, cell: Cell) -> None:
        """Store one whenever it is due. Replicas seldom look at the same moment."""
        while True:
            try:
                if await self._is_due():
                    await self.save(cell)
            except Exception as error:  # A service does without a cache, whatever is wrong.
                log.warning("cannot store a checkpoint", cause=str(error))
                await asyncio.sleep(10 * _LOOK_EVERY_S)
            await asyncio.sleep(_LOOK_EVERY_S * random.uniform(1, 2))

    async def save(self, cell: Cell) -> None:
        async with jetstream(self._bus, "checkpoints", _SAVE_WITHIN_S) as js:
            ledger = await js.stream_info(self._bus.subjects.stream)
            checkpoint = checkpoint_of(cell)
            data = await asyncio.to_thread(pack, checkpoint)
            store = await js.object_store(self._bucket)
            if not (config := (await store.status()).stream_info.config).max_age:
                await js.update_stream(config, max_age=_KEPT_FOR_S)
            await store.put(self._name, data, api.ObjectMeta(description=str(ledger.state.bytes)))
        self._is_bad = False
        log.info("stored a checkpoint", seq=checkpoint.seq, size=len(data))

    async def _is_due(self) -> bool:
        if not self._bus.connected:
            return False
        async with jetstream(self._bus, "checkpoints") as js:
            ledger_bytes = (await js.stream_info(self._bus.subjects.stream)).state.bytes
            if self._is_bad or ledger_bytes < EVERY_BYTES:
                return self._is_bad
            return abs(ledger_bytes - await self._covered_bytes(js)) >= EVERY_BYTES

    async def _covered_bytes(self, js: JetStreamContext) -> int:
        """The ledger's size when the checkpoint was made."""
        try:
            store = await js.object_store(self._bucket)
            return int((await store.get_info(self._name)).description or 0)
        except (nats.js.errors.NotFoundError, nats.js.errors.BadObjectMetaError, ValueError):
            return 0

    async def _read(self) -> bytes | None:
        data = io.BytesIO()
        async with jetstream(self._bus, "checkpoints", _LOAD_WITHIN_S) as js:
            try:
                await (await js.object_store(self._bucket)).get(self._name, writeinto=data)
            except nats.js.errors.NotFoundError:
                return None
        return data.getvalue()


@functools.cache
def fingerprint() -> str:
    """Changes with any change to the state's types, or to what the fold makes of an event."""
    digest = hashlib.sha256(CODE_VERSION.encode())
    for package in _FOLDING_CODE:
        for source in _sources(files(package)):
            digest.update(source)
    return digest.hexdigest()[:32]


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda each: each.name):
        if entry.is_dir():
            yield from _sources(entry)
        elif entry.name.endswith(".py"):
            yield entry.read_bytes()


def pack(checkpoint: Checkpoint) -> bytes:
    """JSON holds whatever the ledger does. An old ledger may have numbers too long for msgpack."""
    return zlib.compress(msgspec.json.encode(checkpoint), level=1)


def unpack(data: bytes) -> Checkpoint:
    return msgspec.json.decode(zlib.decompress(data), type=Checkpoint)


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
