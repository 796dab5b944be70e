"""Finding out which pools and plugins work. One that fails or hangs costs the others nothing."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

import structlog

from moorage.agent.errors import HostError
from moorage.agent.storage import threads
from moorage.agent.storage.folders import PoolFolder
from moorage.agent.storage.images.copies import prune
from moorage.agent.storage.limits import TimeLimits
from moorage.agent.storage.plugins.calls import find_plugins, fingerprint
from moorage.agent.storage.space import Usage, apportion, measure
from moorage.domain.storage.volumes import Pool

T = TypeVar("T")

log = structlog.get_logger()


class _Probe(Generic[T]):
    """A blocking look that may hang. It has one thread at most, and warns once of each fault."""

    def __init__(self, warning: str, call: Callable[[], T], limit_s: float) -> None:
        self._warning = warning
        self._call = call
        self._limit_s = limit_s
        self._looking: Future[T] | None = None
        self._deadline = 0.0
        self._fault: str | None = None

    async def look(self) -> T | None:
        if self._looking is None or self._looking.done():
            self._looking = threads.start(self._call)
            self._deadline = time.monotonic() + self._limit_s
        try:
            if (left_s := self._deadline - time.monotonic()) <= 0:
                raise TimeoutError
            # Python 3.11's `wait_for` loses a cancellation that comes together with the result.
            async with asyncio.timeout(left_s):
                found = await asyncio.wrap_future(self._looking)
        except (HostError, OSError) as error:
            fault = str(error) or f"no answer within {self._limit_s:g} s"
            if fault != self._fault:
                log.warning(self._warning, cause=fault)
            self._fault = fault
            return None
        self._fault = None
        return found


class _Fingerprints:
    """The versions of the plugins that work."""

    def __init__(self, folder: Path | None, limits: TimeLimits) -> None:
        self._folder = folder
        self._limits = limits
        self._listing = _Probe("plugin_dir cannot be read", self._list, limits.survey_s)
        self._probes: dict[str, _Probe[str]] = {}
        self._known: dict[str, tuple[int, float, str | None]] = {}

    async def versions(self) -> dict[str, str]:
        programs = await self._listing.look() or {}
        async with asyncio.TaskGroup() as group:
            asked = {
                program.name: group.create_task(self._version(program, changed_ns))
                for program, changed_ns in programs.items()
            }
        return {name: version for name, task in asked.items() if (version := task.result())}

    def _list(self) -> dict[Path, int]:
        programs = find_plugins(self._folder) if self._folder else []
        return {program: program.stat().st_ctime_ns for program in programs}

    async def _version(self, program: Path, changed_ns: int) -> str | None:
        name, limits = program.name, self._limits
        known_ns, until, version = self._known.get(name, (0, 0.0, None))
        if known_ns == changed_ns and time.monotonic() < until:
            return version
        if name not in self._probes:
            self._probes[name] = _Probe(
                f"the plugin {name} cannot be used",
                partial(fingerprint, program, limits.fingerprint_s),
                limits.fingerprint_s + limits.survey_s,
            )
        version = await self._probes[name].look()
        self._known[name] = changed_ns, time.monotonic() + limits.refingerprint_s, version
        return version


class PoolProber:
    def __init__(
        self, pools: Sequence[PoolFolder], plugin_dir: Path | None, limits: TimeLimits
    ) -> None:
        self._limits = limits
        self._plugin_dir = plugin_dir
        self._fingerprints = _Fingerprints(plugin_dir, limits)
        self._versions: dict[str, str] = {}
        self._probes = {
            pool: _Probe(
                f"the pool {pool.settings.name} cannot be used",
                partial(self._examine, pool),
                limits.survey_s,
            )
            for pool in pools
        }

    async def probe(self) -> tuple[tuple[Pool, ...], dict[str, str]]:
        self._versions = versions = await self._fingerprints.versions()
        async with asyncio.TaskGroup() as group:
            looks = {pool: group.create_task(probe.look()) for pool, probe in self._probes.items()}
        seen = {pool: found for pool, look in looks.items() if (found := look.result())}
        for pool in looks:
            pool.usable = pool in seen
        shares = apportion({pool.settings.name: usage for pool, (_, usage) in seen.items()})
        return (
            tuple(
                pool.describe(marker, *shares[pool.settings.name])
                for pool, (marker, _) in seen.items()
            ),
            {f"plugins.host_volume.{id}.version": version for id, version in versions.items()},
        )

    def _examine(self, pool: PoolFolder) -> tuple[str | None, Usage]:
        settings, marker = pool.settings, pool.reach()
        if not os.access(pool.volumes, os.W_OK):
            raise HostError(f"{pool.volumes} cannot be written to; check its mount and its owner")
        if settings.format == "qcow2" and shutil.which("qemu-img") is None:
            raise HostError("qcow2 needs qemu-img; install it, or give the pool `format: raw`")
        if settings.plugin is not None and settings.plugin not in self._versions:
            raise HostError(
                f"{self._plugin_dir} has no executable {settings.plugin} that answers `fingerprint`"
            )
        prune(pool.images, self._limits.unused_image_s)
        if settings.plugin is not None and settings.size is not None:
            # Its volumes may be in a volume group or on another machine; only the plugin knows.
            return marker, Usage(settings.size_mib)
        return marker, measure(pool.volumes, settings.size_mib)
