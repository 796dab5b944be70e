"""The ledger's JetStream stream. This is all that Moorage asks of it."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from importlib.metadata import version
from typing import Literal

import nats.errors
import nats.js.errors
import structlog
from nats.aio.msg import Msg
from nats.js import api

from moorage.bus.connection import Bus
from moorage.bus.tasks import cancellable
from moorage.domain.errors import Invalid, Unavailable
from moorage.domain.limits import MAX_MESSAGE_BYTES
from moorage.ledger import stores
from moorage.ledger.names import checkpoint_stream, checkpoint_subject
from moorage.ledger.side_stores.refusals import Refusals
from moorage.messages.records import Compacted, UnreadableLedger

CODE_VERSION = version("moorage")

RESTORING = "restore "
"""How the stream's description starts until a restore has stored its last record."""

WHY_SILENT = "is it enabled (-js), are most of its nodes running, and is its disk or quota full?"

Appended = Literal["stored", "conflict", "unsent", "unknown"]

_TIMEOUT_S = 2.0
_HEADER_BYTES = 1024
_WRONG_LAST_SEQUENCE = (10071, 10164)
_CLUSTER_REPLICAS = 3

log = structlog.get_logger()


class BeyondHead(Unavailable):
    """Whoever knows of that record has yet to notice that the store has gone back."""


class NoLedger(Unavailable):
    pass


class Stream:
    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self._js = bus.nats.jetstream(timeout=_TIMEOUT_S)
        self._name = bus.subjects.stream
        self._is_replicated = False

    async def head(self) -> int:
        return (await self.info()).state.last_seq

    async def info(self) -> api.StreamInfo:
        cell = self.bus.subjects.cell
        with self._asking():
            try:
                info = await self._js.stream_info(self._name)
            except nats.js.errors.NotFoundError as error:
                raise NoLedger(f"cell {cell} has no ledger; run `moorage init` first") from error
        if (info.config.description or "").startswith(RESTORING):
            raise Unavailable(
                f"a restore of cell {cell} is under way, or was cut short; "
                "if so, run `moorage ledger restore` again"
            )
        self._is_replicated = (info.config.num_replicas or 1) > 1
        # With no leader any replica answers, however far behind it is.
        if self._is_replicated and not (info.cluster and info.cluster.leader):
            raise Unavailable(f"JetStream has no leader for the ledger: {WHY_SILENT}")
        return info

    async def read(self, seq: int) -> bytes:
        with self._asking():
            try:
                return (await self._js.get_msg(self._name, seq)).data or b""
            except nats.js.errors.NotFoundError as error:
                state = (await self._js.stream_info(self._name)).state
                if seq < state.first_seq:
                    raise Compacted.before(state.first_seq) from error
                if seq > state.last_seq:
                    raise BeyondHead(f"the ledger ends before record {seq}") from error
                raise UnreadableLedger(f"the stream has lost record {seq}") from error

    async def append(self, data: bytes, after: int) -> Appended:
        """Store `data` only if the last record is `after`. Raises if NATS refuses to store it.

        That guard is the only header: on a cluster, Nats-Msg-Id can acknowledge a retry without
        storing it, and Nats-Expected-Last-Msg-Id can stop all writes.
        """
        if not self.bus.connected:
            return "unsent"
        guard = {api.Header.EXPECTED_LAST_SEQUENCE.value: str(after)}
        try:
            with cancellable():
                await self._js.publish(self.bus.subjects.ledger, data, headers=guard)
        except nats.js.errors.APIError as error:
            if error.err_code in _WRONG_LAST_SEQUENCE:
                return "conflict"
            # A leader that is out of room, or is stepping down, speaks only of its own copy.
            if self._is_replicated and isinstance(error, nats.js.errors.ServiceUnavailableError):
                log.warning("the ledger's leader did not store a record", cause=error.description)
                return "unknown"
            stores.raise_if_full(error, "the ledger")
            raise Unavailable(f"NATS refused to store a record: {error.description}") from error
        except (nats.js.errors.NoStreamResponseError, nats.errors.MaxPayloadError):
            return "unsent"
        except (nats.errors.Error, TimeoutError):
            return "unknown"
        return "stored"

    @contextlib.asynccontextmanager
    async def delivering(
        self, first: int, receive: Callable[[int, bytes], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """Push records from `first` on. They may repeat, skip or stop: the receiver must check."""

        async def deliver(message: Msg) -> None:
            await receive(message.metadata.sequence.stream, message.data)

        start = api.ConsumerConfig(
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=first
        )
        with self._asking():
            subscription = await self._js.subscribe(
                self.bus.subjects.ledger,
                stream=self._name,
                cb=deliver,
                config=start,
                ordered_consumer=True,
                idle_heartbeat=1,
            )
        try:
            yield
        finally:
            with contextlib.suppress(nats.errors.Error), cancellable():
                await subscription.unsubscribe()

    async def replicas(self) -> int | None:
        """None if there is no ledger."""
        with self._asking():
            return await stores.replicas_of(self.bus, self._name)

    async def ensure_exists(self, replicas: int | None = None) -> None:
        """Make the ledger and all that is stored beside it, each with that many replicas.

        With no `replicas`, a ledger keeps those that it has, and a new one gets three, or one on
        a server that is no part of a cluster.
        """
        if replicas is not None and not 1 <= replicas <= stores.MAX_REPLICAS:
            raise Invalid(f"replicas must be from 1 to {stores.MAX_REPLICAS}, not {replicas}")
        replicas = replicas or await self.replicas()
        try:
            await self._ensure_stores(replicas or _CLUSTER_REPLICAS)
        except stores.NotACluster:
            if replicas:
                raise
            await self._ensure_stores(1)

    async def _ensure_stores(self, replicas: int) -> None:
        config = api.StreamConfig(
            name=self._name,
            subjects=[self.bus.subjects.ledger],
            storage=api.StorageType.FILE,
            discard=api.DiscardPolicy.NEW,
            deny_delete=True,
            deny_purge=True,
        )
        checkpoints = api.StreamConfig(
            name=checkpoint_stream(self.bus),
            subjects=[checkpoint_subject(self.bus, ">")],
            max_msgs_per_subject=1,
        )
        with self._asking():
            await stores.ensure_stream(self.bus, config, replicas)
            await stores.ensure_bucket(self.bus, self.bus.subjects.cloud_init_bucket, replicas)
            await stores.ensure_stream(self.bus, checkpoints, replicas)
            await Refusals(self.bus).ensure_exists(replicas)

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        if not self.bus.connected:
            raise Unavailable("the connection to NATS is down")
        try:
            with cancellable():
                yield
        except (nats.errors.Error, TimeoutError) as error:
            cause = getattr(error, "description", None) or f"no answer; {WHY_SILENT}"
            raise Unavailable(f"JetStream is not serving the ledger: {cause}") from error


def check_server(bus: Bus) -> None:
    if bus.nats.max_payload < MAX_MESSAGE_BYTES + _HEADER_BYTES:
        raise Invalid(
            f"this NATS takes messages of {bus.nats.max_payload:,} bytes, and Moorage sends up to "
            f"{MAX_MESSAGE_BYTES // 1024} KiB; set max_payload to its default of 1MB, or more"
        )
    server = bus.nats.connected_server_version
    if (server.major, server.minor) < (2, 10):
        log.warning(
            "NATS before 2.10 cannot sync every record to disk, and loses records in a cluster",
            version=f"{server.major}.{server.minor}.{server.patch}",
        )
