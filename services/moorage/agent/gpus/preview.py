"""The cards that this host's agent would find, for commands that run beside it."""

from moorage.agent.config import AgentConfig
from moorage.agent.errors import HostError, NotNow
from moorage.agent.gpus.devices import Gpus
from moorage.agent.gpus.discovery import Discovery
from moorage.agent.gpus.nvidia.nvml import Nvml
from moorage.agent.ports import Sysfs


def preview_cards(config: AgentConfig, sysfs: Sysfs, nvml: Nvml | None) -> Discovery:
    """It blocks. libvirt is asked only if its version decides whether some card is offered."""
    gpus = Gpus(sysfs, config.gpus, nvml=nvml)
    if any(each.kind == "vendor-vfio" for each in gpus.list_cards().located.values()):
        gpus.note_libvirt(libvirt_version(config))
    return gpus.discover()


def libvirt_version(config: AgentConfig) -> str:
    """Nothing if libvirt does not answer, which the doctor reports by itself."""
    try:
        from moorage.agent.hypervisor.connection import connected, prepare_library
        from moorage.agent.hypervisor.host import read_capabilities

        prepare_library()
        uri, domain_type = config.libvirt.uri, config.libvirt.domain_type
        offered = connected(uri, lambda own: read_capabilities(own, domain_type, {}))
    except (ModuleNotFoundError, NotNow, HostError):
        return ""
    return offered.attributes["libvirt.version"]
