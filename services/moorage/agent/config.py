"""The agent's file. With none, a host offers its CPUs, memory and cards, and one local pool."""

import re
import socket
from pathlib import Path

from msgspec import field
from msgspec.structs import replace

from moorage.agent.gpus.settings import GpuSettings
from moorage.agent.hypervisor.addresses import default_address
from moorage.agent.hypervisor.settings import LibvirtSettings
from moorage.agent.settings import HostSettings
from moorage.agent.storage.settings import PoolSettings, require_consistent
from moorage.config.documents import read_document
from moorage.domain.errors import Invalid, is_text, quoted
from moorage.domain.names import require_name
from moorage.runtime.listening import parse_address

DEFAULT_FILE = Path("/etc/moorage/agent.yaml")

_BRIDGE = re.compile(r"[A-Za-z0-9_.-]{1,15}")


def _short_host_name() -> str:
    return re.sub(r"[^a-z0-9]+", "-", socket.gethostname().split(".")[0].lower()).strip("-")[:63]


class AgentConfig(HostSettings, frozen=True, kw_only=True):
    name: str = field(default_factory=_short_host_name)
    """What the cell calls this host. By default its short host name."""
    server: str | None = None
    """As in the settings file, which this key overrides."""
    cell: str | None = None
    """As in the settings file, which this key overrides."""
    credentials: str | None = None
    """As in the settings file, which this key overrides."""
    metrics: str | int | None = None
    """Where to serve health and metrics, as [HOST:]PORT."""
    state_dir: str = "/var/lib/moorage"
    """Holds the agent's notes, console logs and cloud-init seeds."""
    libvirt: LibvirtSettings = LibvirtSettings()
    gpus: GpuSettings = field(default_factory=GpuSettings)
    """By default the agent offers every card that it finds."""
    storage: tuple[PoolSettings, ...] | None = None
    """The pools. By default there is one, `local`, in `state_dir`."""
    plugin_dir: str | None = None
    """The folder of the host-volume plugins."""
    image_folders: tuple[str, ...] = ()
    """Any file under these may be an image, even if not everyone on the host may read it. The
    agent's state directory and the pools' volumes stay closed."""
    networks: dict[str, str] = {}
    """The bridge behind each network's name. A network whose bridge is missing is not offered."""

    def __post_init__(self) -> None:
        super().__post_init__()
        paths = [("state_dir", self.state_dir), ("plugin_dir", self.plugin_dir)]
        for key, path in paths + [("each of image_folders", each) for each in self.image_folders]:
            if path is not None and not (path.startswith("/") and is_text(path)):
                raise Invalid(f"{key} must be an absolute path, not {quoted(path)}")
        if self.metrics is not None:
            parse_address(str(self.metrics), "metrics")
        require_consistent(self.storage or (), self.plugins)
        for network, bridge in self.networks.items():
            require_name(network, "a network's name")
            if not _BRIDGE.fullmatch(bridge):
                raise Invalid(f"network {network}: {quoted(bridge)} cannot be a bridge's name")

    @property
    def pools(self) -> tuple[PoolSettings, ...]:
        if self.storage is None:
            return (PoolSettings(name="local", path=str(Path(self.state_dir, "local"))),)
        return self.storage

    @property
    def address(self) -> str:
        return self.libvirt.address or default_address(self.name)

    @property
    def plugins(self) -> Path | None:
        return None if self.plugin_dir is None else Path(self.plugin_dir)


def load_config(path: Path | None, *, name: str | None) -> AgentConfig:
    if path is None and DEFAULT_FILE.exists():
        path = DEFAULT_FILE
    config = AgentConfig() if path is None else read_document(path, AgentConfig)
    if name is None:
        return config
    require_name(name, "name")
    return replace(config, name=name)
