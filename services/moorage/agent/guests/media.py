"""The media in guests' CD-ROM drives, which may have to be downloaded first."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from moorage.agent.domains import Domain
from moorage.agent.errors import HostError
from moorage.agent.jobs import Jobs, Unfinished
from moorage.agent.ports import Machine
from moorage.domain.ids import InstanceId
from moorage.domain.storage.images import Image
from moorage.messages.reports import DesiredClaim, FetchImageUrl

Media = tuple[Image | None, ...]
Paths = tuple[str | None, ...]


class Drives:
    def __init__(
        self,
        machine: Machine,
        tasks: asyncio.TaskGroup,
        with_url: Callable[[Image, FetchImageUrl], Awaitable[Image]],
        wake: Callable[[InstanceId], object],
    ) -> None:
        self._hypervisor = machine.hypervisor
        self._storage = machine.storage
        self._with_url = with_url
        self._jobs: Jobs[InstanceId, Paths] = Jobs(tasks, wake)
        self._fetching: dict[InstanceId, Media] = {}

    def paths(self, claim: DesiredClaim) -> Paths:
        """Raises `Unfinished` at first. Each answer is fresh, since a pool prunes its copies."""
        id, media = claim.instance, claim.cdroms
        if self._fetching.get(id) != media:
            self.forget(id)
        if not any(media):
            return (None,) * len(media)
        try:
            return self._jobs.result(id, partial(self._fetch, id, media))
        except Unfinished:
            self._fetching[id] = media
            raise
        finally:
            if self._jobs.has_ended(id):
                self.forget(id)

    def forget(self, id: InstanceId) -> None:
        self._jobs.forget(id)
        self._fetching.pop(id, None)

    async def match(self, claim: DesiredClaim, domain: Domain) -> tuple[tuple[str, ...], str]:
        """What the active domain's drives hold afterwards, and why that is not what is wanted."""
        held, wanted = list(domain.media), digests(claim)
        wrong = [n for n, pair in enumerate(zip(held, wanted, strict=False)) if len(set(pair)) > 1]
        try:
            paths = self.paths(claim) if wrong else ()
            for drive in wrong:
                await self._hypervisor.change_medium(claim.instance, drive, paths[drive])
                held[drive] = wanted[drive]
        except Unfinished:
            return tuple(held), claim.status.media_problem
        except HostError as error:
            return tuple(held), str(error)
        return tuple(held), ""

    async def _fetch(self, id: InstanceId, media: Media) -> Paths:
        paths: list[str | None] = []
        for drive, image in enumerate(media):
            whole = image and await self._with_url(image, FetchImageUrl(instance=id, drive=drive))
            paths.append(await self._storage.fetch_medium(whole) if whole else None)
        return tuple(paths)


def digests(claim: DesiredClaim) -> tuple[str, ...]:
    return tuple([image.disk_sha256 if image else "" for image in claim.cdroms])
