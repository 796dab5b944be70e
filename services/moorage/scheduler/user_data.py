"""A batch's user data is stored before the batch, and goes with its last instance or snapshot."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from datetime import timedelta

import structlog
from msgspec.structs import replace

from moorage.domain.errors import Conflict, MoorageError, NotFound, OutcomeUnknown
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.messages.events import (
    InstanceRemoved,
    InstancesCreated,
    InstanceUpdated,
    VolumeRemoved,
)
from moorage.messages.records import Record
from moorage.messages.reports import CloudInit
from moorage.runtime.service import Service
from moorage.state.secrets import digests_in_use, names_in_use

SEEDING = (InstancesCreated, InstanceUpdated)

_SWEEP_EVERY_S = 600
# Far longer than any request may wait between storing its user data and being recorded.
_ORPHANED_AFTER = timedelta(hours=1)

log = structlog.get_logger()


class UserData:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._cell = service.cell
        self._store = CloudInitStore(service.bus)
        self._in_use = digests_in_use(self._cell)
        self._removed = asyncio.Event()
        service.follower.listen(self._notice)

    @contextlib.asynccontextmanager
    async def stored(self, given: CloudInit) -> AsyncIterator[str | None]:
        """Store a command's user data and keys, if it has any, and give their digest."""
        if given == CloudInit():
            yield None
            return
        digest = await self._store.put(replace(given, salt=secrets.token_hex(16)))
        try:
            yield digest
        except OutcomeUnknown:
            raise
        except MoorageError:
            await self._discard(digest)
            raise
        if not self._cell.instances_seeded_by[digest]:  # It was a repeat, which has its own.
            await self._discard(digest)

    async def require_same(self, given: CloudInit, recorded: str | None, request_id: str) -> None:
        """The ledger cannot tell whether a repeat has the same user data; the stored object can,
        for as long as any of the batch exists."""
        try:
            first = await self._store.get(recorded) if recorded else CloudInit()
        except NotFound:
            return
        if replace(first, salt="") != given:
            raise Conflict(
                f"request id {request_id} was used with other user data or keys; choose a new one"
            )

    async def collect(self) -> None:
        """Delete what its last instance left."""
        while True:
            await self._removed.wait()
            self._removed.clear()
            for digest in sorted(self._in_use - digests_in_use(self._cell)):
                self._in_use.remove(digest)
                await self._discard(digest)

    async def sweep(self) -> None:
        """Now and then, delete every secret that nothing needs, such as those left by a crash.

        An object's own date is by its writer's clock, so its age counts from its first sighting.
        """
        first_seen: dict[tuple[str, str], float] = {}
        while True:
            await asyncio.sleep(_SWEEP_EVERY_S)
            with contextlib.suppress(MoorageError):
                stored, now = await self._store.versions(), asyncio.get_running_loop().time()
                first_seen = {version: first_seen.get(version, now) for version in stored}
                long_ago = now - _ORPHANED_AFTER.total_seconds()
                old = {name for (name, _), seen in first_seen.items() if seen < long_ago}
                await self._service.follower.catch_up()
                if not self._cell.is_paused:  # Resuming may adopt the instances that need them.
                    for name in sorted(old - names_in_use(self._cell)):
                        await self._discard(name)

    def _notice(self, record: Record) -> None:
        for decision in record.decisions:
            for event in decision.events:
                if isinstance(event, SEEDING) and event.spec.cloud_init:
                    self._in_use.add(event.spec.cloud_init)
                if (
                    isinstance(event, InstanceRemoved | InstanceUpdated | VolumeRemoved)
                    and self._in_use
                ):
                    self._removed.set()

    async def _discard(self, digest: str) -> None:
        try:
            await self._store.delete(digest)
        except MoorageError as error:
            log.warning("user data is left for a later sweep", cause=error.message)
