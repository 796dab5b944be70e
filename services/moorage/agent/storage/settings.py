"""What an operator tells an agent about its storage pools."""

import re
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from msgspec import Struct

from moorage.domain.errors import Invalid, quoted
from moorage.domain.names import require_name, require_text
from moorage.domain.sizes import parse_mib
from moorage.domain.storage.images import DiskFormat

PLUGIN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")


class PoolSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    """What `--storage` calls the pool."""
    path: str
    """An absolute path to a folder of the pool's own."""
    format: DiskFormat = "qcow2"
    """The format of new volumes; existing ones keep theirs. `qemu-img` is needed for qcow2, and to
    put an image on a block device."""
    shared: bool = False
    """Several hosts mount the folder. Mark it once with `moorage agent mark-shared`."""
    size: str | None = None
    """How much the pool may hold, with a unit; by default the size of its file system. Give a
    shared pool the same size on each host. A plugin's pool is taken to have this much room."""
    headroom_percent: int = 5
    """The part of `size` that is never promised to volumes."""
    plugin: str | None = None
    """The file in `plugin_dir` that makes the pool's volumes. Such a pool cannot be shared."""

    def __post_init__(self) -> None:
        require_name(self.name, "a pool's name")
        pool = f"pool {self.name}"
        require_text(self.path, f"{pool}: path")
        if not self.path.startswith("/"):
            raise Invalid(f"{pool}: path {quoted(self.path)} must be absolute; start it with /")
        if self.size is not None:
            parse_mib(self.size, f"{pool}: size")
        if not 0 <= self.headroom_percent < 100:
            raise Invalid(
                f"{pool}: headroom_percent must be from 0 to 99, not {self.headroom_percent}"
            )
        if self.plugin is not None and not PLUGIN_ID.fullmatch(self.plugin):
            raise Invalid(
                f"{pool}: plugin {quoted(self.plugin)} must be the name of a file in plugin_dir, "
                "made of letters, digits and _ . -"
            )
        if self.plugin is not None and self.shared:
            raise Invalid(f"{pool}: a plugin's volumes belong to one host; remove shared or plugin")

    @property
    def size_mib(self) -> int | None:
        return None if self.size is None else parse_mib(self.size, "size")


def require_consistent(pools: Sequence[PoolSettings], plugin_dir: Path | None) -> None:
    """Check what no pool can check by itself."""
    for one, other in combinations(pools, 2):
        if one.name == other.name:
            raise Invalid(f"two pools are named {one.name}; rename one")
        if Path(one.path) == Path(other.path):
            raise Invalid(
                f"the pools {one.name} and {other.name} are both at {one.path}; "
                "give each a folder of its own"
            )
    for pool in pools:
        if pool.plugin is not None and plugin_dir is None:
            raise Invalid(f"pool {pool.name} names a plugin; set plugin_dir to the folder it is in")
