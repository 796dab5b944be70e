"""Checking a host's folders, without setting them up as its agent would. Everything here blocks."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from moorage.agent.config import AgentConfig
from moorage.agent.errors import HostError
from moorage.agent.storage.files import is_present
from moorage.agent.storage.folders import read_marker
from moorage.agent.storage.settings import PoolSettings
from moorage.cli.commands.doctor.findings import Finding
from moorage.domain.sizes import MIB, show_mib

_WRITABLE = "check its mount and its owner, and run this as root"


def check_state_dir(config: AgentConfig) -> Iterator[Finding]:
    if _can_write(path := Path(config.state_dir)):
        yield Finding("ok", "state-dir", f"{path} can be written to")
    else:
        yield Finding("error", "state-dir", f"{path} cannot be written to", _WRITABLE)


def check_pool(config: AgentConfig, pool: PoolSettings) -> Iterator[Finding]:
    faults = list(_faults(config, pool))
    yield from (Finding("error", "pool", f"{pool.name}: {fault}", cure) for fault, cure in faults)
    if faults:
        return
    if pool.plugin:
        yield Finding("ok", "pool", f"{pool.name}: its plugin {pool.plugin} is there")
        return
    usage = shutil.disk_usage(_nearest(Path(pool.path)))
    message = f"{pool.name}: {pool.path} has {show_mib(usage.free // MIB)} free"
    if 100 * usage.free <= pool.headroom_percent * usage.total:
        yield Finding("warning", "pool", message, "free some of its file system, or grow it")
    else:
        yield Finding("ok", "pool", message)


def check_nfs(pool: PoolSettings, root: Path) -> Iterator[Finding]:
    """Only NFSv4 lets go of the locks that a dead host's QEMU held."""
    kind, options = _mount_of(Path(pool.path).resolve(), root)
    if kind not in ("nfs", "nfs4"):
        return
    version = options.get("vers", "4" if kind == "nfs4" else "3")
    mounted = f"{pool.name}: {pool.path} is on NFSv{version}"
    cure = "drain the host, and mount it with vers=4.2 or 4.1"
    if "nolock" in options or options.get("local_lock") in ("all", "posix"):
        message = f"{mounted} with local locks, so QEMU would let two hosts write to one disk"
        yield Finding("warning", "nfs", message, f"{cure}, and without nolock or local_lock")
    elif version.startswith("4"):
        yield Finding("ok", "nfs", mounted)
    else:
        message = f"{mounted}, where a dead host's locks keep its guests from starting elsewhere"
        yield Finding("error", "nfs", message, cure)


def _mount_of(path: Path, root: Path) -> tuple[str, dict[str, str]]:
    """The type and the options of the file system that holds the path."""
    mounts = {}
    for line in (root / "proc/mounts").read_bytes().splitlines():
        _, point, kind, options, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), point)
        pairs = (option.partition("=") for option in os.fsdecode(options).split(","))
        # A later mount covers an earlier one, as NFS does its autofs.
        mounts[Path(os.fsdecode(point))] = os.fsdecode(kind), {key: v for key, _, v in pairs}
    return next((mounts[each] for each in (path, *path.parents) if each in mounts), ("", {}))


def _faults(config: AgentConfig, pool: PoolSettings) -> Iterator[tuple[str, str]]:
    path, note = Path(pool.path), Path(config.state_dir, "pools", pool.name)
    try:
        is_marked = read_marker(path) is not None
    except HostError as error:
        yield str(error), "copy it from a backup of the pool"
        return
    was_set_up = is_present(note) and note.read_bytes() == os.fsencode(path)
    if pool.shared and not is_marked:
        mark = f"`moorage agent mark-shared {shlex.quote(pool.path)}`"
        yield f"{path} has no marker of a shared pool", f"mount it, or if it is new, run {mark}"
    elif is_marked and not pool.shared:
        yield f"{path} is marked as shared", "give the pool `shared: true`"
    elif was_set_up and not is_marked and not is_present(path / "volumes"):
        yield f"{path / 'volumes'} has gone", "mount its disk, or make the folder again"
    elif not _can_write(path / "volumes"):
        yield f"{path} cannot be written to", _WRITABLE
    if pool.format == "qcow2" and shutil.which("qemu-img") is None:
        yield "qcow2 needs qemu-img", "install qemu-utils, or give the pool `format: raw`"
    if pool.plugin and not shutil.which(pool.plugin, path=config.plugin_dir):
        yield f"{config.plugin_dir} has no executable {pool.plugin}", "put it there; `chmod +x` it"


def _nearest(path: Path) -> Path:
    """The agent makes the folders that are missing."""
    return next(each for each in (path, *path.parents) if each.exists())


def _can_write(path: Path) -> bool:
    return (folder := _nearest(path)).is_dir() and os.access(folder, os.W_OK)
