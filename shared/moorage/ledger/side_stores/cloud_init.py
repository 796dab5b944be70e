"""User data and keys, and images' whole URLs. They stay out of the ledger, in an object store.

`moorage.state.secrets` has their names.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator

import msgspec
import nats.errors
import nats.js.errors
from nats.js.object_store import ObjectStore

from moorage.bus.connection import Bus
from moorage.bus.tasks import cancellable
from moorage.domain.errors import Busy, NotFound
from moorage.ledger.stores import raise_if_full
from moorage.messages.reports import CloudInit

# nats-py waits for ever on an object whose chunks are missing.
_TIMEOUT_S = 5


def digest_of(cloud_init: CloudInit) -> str:
    return hashlib.sha256(msgspec.json.encode(cloud_init)).hexdigest()


class CloudInitStore:
    def __init__(self, bus: Bus) -> None:
        self._js = bus.nats.jetstream()
        self._bucket = bus.subjects.cloud_init_bucket

    async def put(self, cloud_init: CloudInit, name: str | None = None) -> str:
        """Returns the name, which is the digest unless one is given."""
        name = name or digest_of(cloud_init)
        async with self._opened() as store:
            await store.put(name, msgspec.json.encode(cloud_init))
        return name

    async def put_url(self, name: str, url: str) -> None:
        """In the form of user data, so that exports and restores carry both alike."""
        await self.put(CloudInit(user_data=url), name)

    async def get_url(self, name: str) -> str:
        return (await self.get(name)).user_data or ""

    async def get(self, digest: str) -> CloudInit:
        async with self._opened() as store:
            return msgspec.json.decode((await store.get(digest)).data or b"", type=CloudInit)

    async def delete(self, digest: str) -> None:
        with contextlib.suppress(NotFound):
            async with self._opened() as store:
                await store.delete(digest)

    async def names(self) -> set[str]:
        return {name for name, _ in await self.versions()}

    async def versions(self) -> set[tuple[str, str]]:
        """Each name, with an id that changes whenever it is stored again."""
        with contextlib.suppress(NotFound):
            async with self._opened() as store:
                return {(info.name, info.nuid) for info in await store.list(ignore_deletes=True)}
        return set()

    @contextlib.asynccontextmanager
    async def _opened(self) -> AsyncIterator[ObjectStore]:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                with cancellable():
                    yield await self._js.object_store(self._bucket)
        except nats.js.errors.NotFoundError as error:
            raise NotFound("the user data is not in the cell's object store") from error
        except (nats.errors.Error, TimeoutError) as error:
            raise_if_full(error, "user data")
            raise Busy("the object store for user data does not answer") from error
