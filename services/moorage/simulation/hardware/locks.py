"""QEMU's locks on the disks in shared pools, which a file server keeps for a host that has died."""

import asyncio
from collections.abc import Callable, Iterable, Mapping


class ImageLocks:
    """Those of one machine. In a pool with no lease, locks reach no other machine."""

    def __init__(self, fleet: list["ImageLocks"], leases_s: Mapping[str, float]) -> None:
        self.leases_s = dict(leases_s)
        """By the pool's id."""
        self.open_files: Callable[[], Iterable[str]] = tuple
        self._fleet = fleet
        self._expiries: dict[str, float] = {}
        fleet.append(self)

    def lose_power(self) -> None:
        for path in self.open_files():
            if lease_s := self._lease_s(path):
                self._expiries[path] = asyncio.get_running_loop().time() + lease_s

    def come_back(self) -> None:
        """A host that has booted tells the file server so, which drops its old locks."""
        self._expiries.clear()

    def is_held_elsewhere(self, path: str) -> bool:
        others = (each for each in self._fleet if each is not self)
        return bool(self._lease_s(path)) and any(each._holds(path) for each in others)

    def _holds(self, path: str) -> bool:
        is_leased = self._expiries.get(path, 0) > asyncio.get_running_loop().time()
        return is_leased or path in self.open_files()

    def _lease_s(self, path: str) -> float:
        return next((s for pool, s in self.leases_s.items() if f"/{pool}/" in path), 0)
