"""A host's storage, simulated: it refuses what the real one refuses, and holds no bytes."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.agent.domains import NO_FACTS, DiskSource, GuestFiles, SeedFacts
from moorage.agent.errors import (
    GuestFilesMissing,
    HostError,
    ImageUrlLost,
    PoolUnreachable,
    VolumeMissing,
)
from moorage.domain.ids import HostName, InstanceId, PoolId, VolumeId
from moorage.domain.sizes import show_mib
from moorage.domain.storage.images import DiskFormat, Image
from moorage.domain.storage.urls import is_masked
from moorage.domain.storage.volumes import Pool, Stored, is_shared
from moorage.messages.reports import CloudInit, DesiredVolume

Operation = Literal["create", "grow", "delete"]


class SimSnapshot(Struct):
    disks: list[str]
    guest: str | None
    is_crash_consistent: bool = False


class SimVolume(Struct, omit_defaults=True):
    id: VolumeId
    pool: PoolId
    size_mib: int | None = None
    """None for what a failed creation left behind, which only `delete` removes."""
    base: DiskFormat | None = None
    guests: dict[str, str] = {}
    """The guests' folders that lie beside it, each with what stands for its contents."""
    contents: str = ""
    """Stands for its bytes. Only a copy keeps it, and only a test changes it."""
    saved: "SimSnapshot | None" = None


class SimFiles(Struct, omit_defaults=True):
    """What is on one host's disks, or in all the shared pools."""

    volumes: dict[str, SimVolume] = {}
    """By the path of their folder."""
    guests: dict[str, str] = {}
    """The guests' folders that lie on the host."""
    seeds: dict[str, CloudInit] = {}
    """By path."""
    seed_facts: dict[str, SeedFacts] = {}
    media: list[str] = []
    images: dict[str, str] = {}
    """The contents of the captured images that it has a copy of, by their digests."""
    outside_mib: dict[PoolId, int] = {}


class SimStorage:
    """`saved` is called after each change to `files`, and `saved_shared` after each to `shared`."""

    def __init__(
        self,
        host: HostName,
        pools: Sequence[Pool],
        files: SimFiles,
        shared: SimFiles,
        *,
        saved: Callable[[], None],
        saved_shared: Callable[[], None],
    ) -> None:
        self._host = host
        self._pools = {pool.id_on(host): pool for pool in pools}
        self.local = files
        self._shared = shared
        self._saved = saved
        self._saved_shared = saved_shared
        self._guests_folder = f"/sim/{host}/guests"
        self._refusals: dict[Operation, str | None] = {}

    async def probe(self) -> tuple[tuple[Pool, ...], dict[str, str]]:
        return tuple(
            replace(pool, outside_mib=self._files_of(id).outside_mib.get(id, pool.outside_mib))
            for id, pool in self._pools.items()
        ), {}

    async def create(self, volume: DesiredVolume) -> Stored:
        folder, volumes = self._folder(volume), self._files_of(volume.pool).volumes
        if volume.status.stored or (folder in volumes and volumes[folder].size_mib):
            return Stored("qcow2", self._size_mib(volume))
        image = volume.image
        if image and image.size_mib > volume.size_mib:
            raise HostError(
                f"the image {image.name} needs {show_mib(image.size_mib)}, "
                f"and the volume has only {show_mib(volume.size_mib)}"
            )
        if image and image.volume and image.sha256 not in self.local.images:
            raise HostError(f"the image {image.name} is missing from the pool that it was made in")
        if image and is_masked(image.source):
            raise ImageUrlLost(image.name)
        made = volumes[folder] = SimVolume(volume.id, volume.pool)
        try:
            self._obey_refusal("create")
            made.size_mib, made.base = volume.size_mib, image.format if image else None
            made.contents = self.local.images.get(image.sha256, "") if image else ""
        finally:
            self._save(volume.pool)
        return Stored("qcow2", volume.size_mib)

    async def grow(self, volume: DesiredVolume, *, in_use: bool) -> Stored:
        size_mib = max(self._size_mib(volume), volume.size_mib)
        self._obey_refusal("grow")
        self._find(volume).size_mib = size_mib
        self._save(volume.pool)
        return Stored("qcow2", size_mib)

    async def delete(self, volume: DesiredVolume) -> None:
        folder = self._folder(volume)
        self._obey_refusal("delete")
        if self._files_of(volume.pool).volumes.pop(folder, None):
            self._save(volume.pool)

    async def open(self, volume: DesiredVolume) -> DiskSource:
        folder, base = self._folder(volume), self._find(volume).base
        backing = DiskSource(f"{folder}/base.{base}", base) if base else None
        return DiskSource(f"{folder}/disk.qcow2", "qcow2", backing=backing)

    async def fetch_medium(self, image: Image) -> str:
        if not self._pools:
            raise HostError(f"no pool can keep the image {image.name}")
        if (path := f"/sim/{self._host}/images/{image.disk_sha256}") not in self.local.media:
            if is_masked(image.source):
                raise ImageUrlLost(image.name)
            self._obey_refusal("create")
            self.local.media.append(path)
            self._saved()
        return path

    async def ensure_guest_files(
        self,
        id: InstanceId,
        name: str,
        disks: tuple[DesiredVolume, ...],
        boot: DesiredVolume | None,
        cloud_init: CloudInit | None,
        *,
        facts: SeedFacts = NO_FACTS,
        must_exist: bool = False,
    ) -> GuestFiles:
        guest, seed = _guest_name(id), self._seed_path(id)
        home = self._find(boot).guests if boot else self.local.guests
        parent = self._folder(boot) if boot else self._guests_folder
        if first := boot or next(iter(disks), None):
            self._take_successor(guest, first, home)
        if guest not in home:
            present = (d for d in disks if self._folder(d) in self._files_of(d.pool).volumes)
            places = [(self._find(disk).guests, disk.pool) for disk in present]
            places_and_host = [*places, (self.local.guests, None)]
            if must_exist and not any(guest in guests for guests, _ in places_and_host):
                raise GuestFilesMissing(f"{parent}/{guest}")
            home[guest] = ""
            for guests, pool in places_and_host:
                if guest in guests and guests is not home:
                    home[guest] = guests.pop(guest)
                    self._save(pool)
                    break
            self._save(boot.pool if boot else None)
        if cloud_init is not None and not await self.has_seed(id, facts.id):
            self.local.seeds[seed] = cloud_init
            self.local.seed_facts[seed] = replace(facts, id=facts.id or id)
            self._saved()
        return GuestFiles(f"{parent}/{guest}", seed if seed in self.local.seeds else None)

    async def has_seed(self, id: InstanceId, seed_id: str = "") -> bool:
        return self.seed(id) is not None and seed_id in ("", self.facts_in_seed(id).id)

    async def read_seed(self, id: InstanceId) -> CloudInit | None:
        seed = self.seed(id)
        return seed and replace(seed, user_data=seed.user_data or None)

    async def remove_guest_files(self, id: InstanceId, *, only_seed: bool = False) -> None:
        self.local.seeds.pop(self._seed_path(id), None)
        self.local.seed_facts.pop(self._seed_path(id), None)
        if not only_seed:
            self.local.guests.pop(_guest_name(id), None)
        self._saved()

    def read(self, volume: DesiredVolume) -> SimVolume:
        found = self._find(volume)
        return replace(found, guests=dict(found.guests))

    def write(self, copy: DesiredVolume, original: SimVolume | None) -> Stored:
        """Put a copy of `original` in place, or with None the mere beginning of one."""
        folder, volumes = self._folder(copy), self._files_of(copy.pool).volumes
        made = original or SimVolume(copy.id, copy.pool)
        volumes[folder] = replace(made, pool=copy.pool, guests=dict(made.guests))
        self._save(copy.pool)
        self._obey_refusal("create")
        return Stored("qcow2", copy.size_mib)

    def whole(self, pool: PoolId, id: VolumeId) -> SimVolume | None:
        if pool not in self._pools:
            raise PoolUnreachable(f"{self._host} cannot reach the pool {pool}")
        found = self._files_of(pool).volumes.get(f"/sim/{pool}/volumes/{id}")
        return found if found and found.size_mib else None

    def find_folder(self, id: InstanceId, volumes: Sequence[DesiredVolume]) -> str | None:
        """What stands for the guest's files, wherever they lie."""
        places = [*(self._find(each).guests for each in volumes), self.local.guests]
        names = f"next-{_guest_name(id)}", _guest_name(id)
        return next((each[name] for name in names for each in places if name in each), None)

    def put_successor(self, id: InstanceId, volume: DesiredVolume, contents: str) -> None:
        self._find(volume).guests[f"next-{_guest_name(id)}"] = contents
        self._save(volume.pool)

    def keep_image(self, sha256: str, contents: str) -> None:
        self._obey_refusal("create")
        self.local.images[sha256] = contents
        self._saved()

    def read_folder(self, id: InstanceId) -> str:
        return self.local.guests.get(_guest_name(id), "")

    def write_folder(self, id: InstanceId, contents: str) -> None:
        self.local.guests[_guest_name(id)] = contents
        self._saved()

    def has_file(self, path: str) -> bool:
        """Whether this host sees a disk, a base, a seed or a guest's folder at the path."""
        folder, _, name = path.rpartition("/")
        if folder == self._guests_folder:
            return name in self.local.guests
        volume = self.local.volumes.get(folder) or self._shared.volumes.get(folder)
        if volume is None or volume.size_mib is None or volume.pool not in self._pools:
            return path in self.local.seeds or path in self.local.media
        bases = [f"base.{volume.base}"] if volume.base else []
        return name in ("disk.qcow2", *bases, *volume.guests)

    def inspect(self) -> list[str]:
        """The ids of the volumes that this host sees, with the remains of failed ones."""
        volumes = (*self.local.volumes.values(), *self._shared.volumes.values())
        return sorted(volume.id for volume in volumes if volume.pool in self._pools)

    def refuse(self, operation: Operation, message: str | None) -> None:
        """Fail the operation with `message` from now on, or with None let it work again."""
        self._refusals[operation] = message

    def fill(self, pool_name: str, outside_mib: int) -> None:
        """Let things other than volumes take this much of the pool."""
        pool = {pool.name: id for id, pool in self._pools.items()}[pool_name]
        self._files_of(pool).outside_mib[pool] = outside_mib
        self._save(pool)

    def refit(self, pools: Sequence[Pool]) -> None:
        """A pool that is taken out keeps its volumes, for when it is put back."""
        self._pools = {pool.id_on(self._host): pool for pool in pools}

    def seed(self, instance_id: InstanceId) -> CloudInit | None:
        return self.local.seeds.get(self._seed_path(instance_id))

    def facts_in_seed(self, instance_id: InstanceId) -> SeedFacts:
        return self.local.seed_facts.get(self._seed_path(instance_id), NO_FACTS)

    def _take_successor(self, guest: str, disk: DesiredVolume, home: dict[str, str]) -> None:
        volume = self.whole(disk.pool, disk.id)
        if volume and f"next-{guest}" in volume.guests:
            self.local.guests.pop(guest, None)
            home[guest] = volume.guests.pop(f"next-{guest}")
            self._save(disk.pool)
            self._saved()

    def _folder(self, volume: DesiredVolume) -> str:
        if volume.pool not in self._pools:
            raise PoolUnreachable(f"{self._host} cannot reach the pool {volume.pool}")
        return f"/sim/{volume.pool}/volumes/{volume.id}"

    def _find(self, volume: DesiredVolume) -> SimVolume:
        folder = self._folder(volume)
        found = self._files_of(volume.pool).volumes.get(folder)
        if found is None or found.size_mib is None:
            raise VolumeMissing(f"the volume {volume.name} is missing from {folder}")
        return found

    def _size_mib(self, volume: DesiredVolume) -> int:
        return self._find(volume).size_mib or 0

    def _seed_path(self, id: InstanceId) -> str:
        return f"/sim/{self._host}/seeds/{id}.iso"

    def _files_of(self, pool: PoolId) -> SimFiles:
        return self._shared if is_shared(pool) else self.local

    def _save(self, pool: PoolId | None) -> None:
        (self._saved_shared if pool and is_shared(pool) else self._saved)()

    def _obey_refusal(self, operation: Operation) -> None:
        if (message := self._refusals.get(operation)) is not None:
            raise HostError(message)


def _guest_name(id: InstanceId) -> str:
    return f"guest-{id}"
