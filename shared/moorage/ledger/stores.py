"""A cell's streams and buckets: making them, how many copies NATS keeps, and their room."""

import contextlib
from collections.abc import Iterator

import nats.js.errors
from nats.js import api

from moorage.bus.connection import Bus
from moorage.domain.errors import Invalid, Unavailable
from moorage.ledger.names import bucket_stream

MAX_REPLICAS = 5

_NOT_A_CLUSTER = 10074
_TOO_FEW_NODES = 10005
# The account's limit, the server's, and the stream's or the disk's.
_NO_ROOM = (10002, 10023, 10077)


class NotACluster(Invalid):
    """The server is on its own by design, unlike a cluster that lacks some of its nodes."""


class TooFewNodes(Invalid):
    """A cluster that has just started says so too, until its leader has heard from them all."""


async def ensure_stream(bus: Bus, config: api.StreamConfig, replicas: int) -> None:
    """Make the stream. If it exists, only its replicas change."""
    if not await _amend(bus, config.name or "", replicas):
        with _placing(replicas):
            await bus.nats.jetstream().add_stream(config, num_replicas=replicas)


async def ensure_bucket(bus: Bus, bucket: str, replicas: int) -> None:
    """Make the object store. If it exists, only its replicas change."""
    if not await _amend(bus, bucket_stream(bucket), replicas):
        with _placing(replicas):
            await bus.nats.jetstream().create_object_store(bucket, replicas=replicas)


async def replicas_of(bus: Bus, stream: str) -> int | None:
    info = await _info(bus, stream)
    return info.config.num_replicas if info else None


def raise_if_full(error: Exception, what: str) -> None:
    if isinstance(error, nats.js.errors.APIError) and error.err_code in _NO_ROOM:
        raise Unavailable(
            f"NATS has no room for {what} ({error.description}), so nothing was done; "
            "free its disk or raise JetStream's storage limit"
        ) from error


async def _info(bus: Bus, stream: str) -> api.StreamInfo | None:
    try:
        return await bus.nats.jetstream().stream_info(stream)
    except nats.js.errors.NotFoundError:
        return None


async def _amend(bus: Bus, stream: str, replicas: int) -> bool:
    """Whether the stream exists."""
    info = await _info(bus, stream)
    if info and info.config.num_replicas != replicas:
        # A server on its own would accept the change, and keep one copy.
        if replicas > 1 and not (info.cluster and info.cluster.name):
            raise _not_a_cluster(replicas)
        with _placing(replicas):
            await bus.nats.jetstream().update_stream(info.config, num_replicas=replicas)
    return info is not None


@contextlib.contextmanager
def _placing(replicas: int) -> Iterator[None]:
    try:
        yield
    except nats.js.errors.APIError as error:
        # A cluster says this under the code for too few nodes, and fewer replicas are no cure.
        if "insufficient storage" in (error.description or ""):
            raise Invalid(
                f"NATS has no room for the cell's streams ({error.description}); "
                "free its disk or raise JetStream's storage limit"
            ) from error
        if error.err_code == _NOT_A_CLUSTER:
            raise _not_a_cluster(replicas) from error
        if replicas == 1 or error.err_code != _TOO_FEW_NODES:
            raise
        raise TooFewNodes(
            f"{replicas} replicas need a NATS cluster with as many nodes running "
            f"({error.description}); start them, or ask for fewer with --replicas. "
            "If they all run, restart them one at a time"
        ) from error


def _not_a_cluster(replicas: int) -> NotACluster:
    return NotACluster(
        f"{replicas} replicas need a NATS cluster, and this server is on its own; "
        "set up a cluster, or give --replicas 1"
    )
