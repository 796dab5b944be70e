"""Calling Nomad's external host-volume plugins, as Nomad calls them."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from moorage.agent.errors import HostError
from moorage.agent.storage.programs import excerpt, run
from moorage.agent.storage.settings import PLUGIN_ID
from moorage.domain.errors import is_text, quoted
from moorage.domain.ids import HostName
from moorage.domain.sizes import MIB
from moorage.messages.reports import DesiredVolume

T = TypeVar("T")

_MAX_VERSION_CHARS = 128
_JUNK = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _Fingerprint(Struct):
    version: str


class _Created(Struct):
    path: str
    bytes: int | None = None
    """Plugins that set no limit on a volume say 0."""


class _Failure(Struct):
    error: str


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """Every method blocks."""

    program: Path
    volumes_dir: Path
    host: HostName
    node_pool: str
    limit_s: float

    def create(self, volume: DesiredVolume, size_mib: int) -> tuple[Path, int | None]:
        """Make, restore or grow the volume. Returns its path, and its size in MiB if it has one."""
        size = str(size_mib * MIB)
        variables = self._variables(volume, CAPACITY_MIN_BYTES=size, CAPACITY_MAX_BYTES=size)
        output = _call(self.program, "create", self.limit_s, variables)
        created = _decode(self.program, output, _Created, '{"path": "/...", "bytes": N}')
        if not created.path.startswith("/") or not is_text(created.path):
            raise HostError(
                f"the plugin {self.program.name} answered {quoted(created.path)}, "
                "which is not an absolute path"
            )
        return Path(created.path), created.bytes // MIB if created.bytes else None

    def delete(self, volume: DesiredVolume, path: Path) -> None:
        _call(self.program, "delete", self.limit_s, self._variables(volume, CREATED_PATH=str(path)))

    def _variables(self, volume: DesiredVolume, **more: str) -> dict[str, str]:
        return more | {
            "VOLUMES_DIR": str(self.volumes_dir),
            "PLUGIN_DIR": str(self.program.parent),
            "NAMESPACE": "default",
            "VOLUME_NAME": volume.name,
            "VOLUME_ID": volume.id,
            "NODE_ID": self.host,
            "NODE_POOL": self.node_pool,
            "PARAMETERS": msgspec.json.encode(volume.parameters or None).decode(),
        }


def find_plugins(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if PLUGIN_ID.fullmatch(path.name) and path.is_file() and os.access(path, os.X_OK)
    )


def fingerprint(program: Path, limit_s: float) -> str:
    """The plugin's version."""
    output = _call(program, "fingerprint", limit_s, {})
    version = _decode(program, output, _Fingerprint, '{"version": "0.1.0"}').version
    if not 0 < len(version) <= _MAX_VERSION_CHARS or not is_text(version):
        raise HostError(f"the plugin {program.name} gave {quoted(version)}, which is no version")
    return version


def _call(program: Path, operation: str, limit_s: float, variables: dict[str, str]) -> bytes:
    environment = {f"DHV_{name}": value for name, value in variables.items()}
    outcome = run(
        (program, operation),
        what=f"the plugin {program.name}",
        limit_s=limit_s,
        environment=environment | {"DHV_OPERATION": operation},
    )
    if outcome.status == 0:
        return outcome.stdout
    cause = ""
    with suppress(*_JUNK):
        cause = excerpt(msgspec.json.decode(outcome.stdout, type=_Failure).error)
    raise HostError(
        f"the plugin {program.name} failed to {operation}: {cause or outcome.complaint}"
    )


def _decode(program: Path, output: bytes, kind: type[T], example: str) -> T:
    try:
        return msgspec.json.decode(output, type=kind)
    except _JUNK as error:
        raise HostError(
            f"the plugin {program.name} printed {quoted(output.decode(errors='replace').strip())}; "
            f"it must print only {example}, and anything else to standard error"
        ) from error
