"""What an operator tells an agent about its libvirt."""

from typing import Literal

from msgspec import Struct

from moorage.agent.hypervisor.addresses import require_address

DomainType = Literal["kvm", "qemu"]


class LibvirtSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    uri: str = "qemu:///system"
    """The daemon must be on this host, and see files under the same paths as the agent."""
    domain_type: DomainType = "kvm"
    """`qemu` emulates the CPU, which is slow, but needs no /dev/kvm."""
    swtpm_dir: str = "/var/lib/libvirt/swtpm"
    """Where that daemon keeps TPM state. `libvirt-guests` keeps its list beside this folder."""
    log_dir: str = "/var/log/libvirt/qemu"
    """Where that daemon logs its domains. After its restart, only they tell how a guest ended."""
    address: str | None = None
    """Where other hosts reach that daemon; by default qemu+tls://NAME/system. It is qemu+tls://,
    qemu+ssh:// or qemu+tcp://, then HOST[:PORT]/system; ssh may name a user. Daemons on one machine
    may use qemu+unix:///system?socket=PATH. Other parameters are refused, since some run commands.
    The host's certificate must be for this address."""
    unsafe_migration: bool = False
    """Move guests live even from a file system that libvirt does not know to be shared, as it does
    NFS and CephFS. Set it only if that file system is coherent between hosts."""

    def __post_init__(self) -> None:
        if self.address is not None:
            require_address(self.address, "libvirt.address")
