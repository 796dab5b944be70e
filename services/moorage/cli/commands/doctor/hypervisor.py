"""Checking libvirt, and what it can give a guest. Everything here blocks."""

import os
from collections.abc import Iterator
from pathlib import Path

from moorage.agent.config import AgentConfig
from moorage.agent.errors import HostError, NotNow
from moorage.agent.ports import Capabilities
from moorage.cli.commands.doctor.findings import Finding

_OLDEST_MAJOR = 9
_TPM_RULE = "/**/guest-*/tpm/{,**} rwk,"


def check_hypervisor(config: AgentConfig, root: Path) -> Iterator[Finding]:
    try:
        offered = _survey(config)
    except ModuleNotFoundError:
        cure = "install Moorage with its `agent` extra, which builds against libvirt-dev"
        yield Finding("error", "libvirt", "its Python module is missing", cure)
    except NotNow as error:
        cure = "start libvirtd, check libvirt.uri, and run this as root"
        yield Finding("error", "libvirt", str(error), cure)
    except HostError as error:
        yield Finding("error", "libvirt", str(error), "install qemu-system-x86, and see to KVM")
    else:
        yield from judge(config, offered)
        yield _apparmor(config, root)
        yield _address(config)
        yield _logs(config)
        return
    if config.libvirt.domain_type == "kvm" and not (root / "dev/kvm").exists():
        cure = "turn VT-x or AMD-V on in the firmware, and load kvm_intel or kvm_amd"
        yield Finding("error", "kvm", "there is no /dev/kvm", cure)
    else:
        yield _untold("kvm")
    yield from map(_untold, ("firmware", "swtpm", "apparmor", "move-address", "domain-logs"))


def judge(config: AgentConfig, offered: Capabilities) -> Iterator[Finding]:
    version, qemu = (offered.attributes[f"{name}.version"] for name in ("libvirt", "qemu"))
    if int(version.partition(".")[0]) < _OLDEST_MAJOR:
        yield Finding("error", "libvirt", f"{version} is too old", "upgrade to 9.0 or later")
    else:
        yield Finding("ok", "libvirt", f"{version} answers, with QEMU {qemu}")
    if config.libvirt.domain_type == "kvm":
        yield Finding("ok", "kvm", "libvirt offers it")
    else:
        cure = "remove libvirt.domain_type from the agent's file"
        yield Finding("warning", "kvm", "guests run on an emulated CPU, which is slow", cure)
    if "uefi" not in offered.features:
        yield Finding("error", "firmware", "there is none for UEFI guests", "install ovmf")
    elif "secure-boot" not in offered.features:
        cure = "install an ovmf that has it"
        yield Finding("warning", "firmware", "there is none for Secure Boot", cure)
    else:
        yield Finding("ok", "firmware", "UEFI, with Secure Boot")
    if "tpm" in offered.features:
        yield Finding("ok", "swtpm", "guests can have a TPM 2.0")
    else:
        yield Finding("warning", "swtpm", "guests can have no TPM", "install swtpm and swtpm-tools")


def _survey(config: AgentConfig) -> Capabilities:
    from moorage.agent.hypervisor.connection import connected, prepare_library
    from moorage.agent.hypervisor.host import read_capabilities

    prepare_library()
    return connected(
        config.libvirt.uri, lambda own: read_capabilities(own, config.libvirt.domain_type, {})
    )


def _apparmor(config: AgentConfig, root: Path) -> Finding:
    from moorage.agent.hypervisor.apparmor import PROFILES, TEMPLATE, confines_guests
    from moorage.agent.hypervisor.connection import connected

    if not connected(config.libvirt.uri, confines_guests):
        return Finding("ok", "apparmor", "libvirt does not use it")
    if not (os.access(TEMPLATE, os.R_OK) and os.access(PROFILES, os.W_OK)):
        message = f"no guest with a TPM can start, since the agent cannot write in {PROFILES}"
        return Finding("error", "apparmor", message, "run this as root; in a container, mount it")
    # Debian has no profile for swtpm, which then runs under the guest's. Ubuntu has one.
    own, added = (root / f"etc/apparmor.d/{each}usr.bin.swtpm" for each in ("", "local/"))
    if own.exists() and not (added.exists() and _TPM_RULE in added.read_text()):
        message = "no guest with a TPM can start, since swtpm's own profile keeps it out of pools"
        cure = f"add `{_TPM_RULE}` to {added}, and run `systemctl reload apparmor`"
        return Finding("error", "apparmor", message, cure)
    return Finding("ok", "apparmor", "it confines guests, and admits each to its own TPM")


def _address(config: AgentConfig) -> Finding:
    from moorage.agent.hypervisor.connection import connected, visiting

    address = config.address
    cure = "run deploy/join, and see that libvirt.address is where other hosts reach this one"
    try:
        own = connected(config.libvirt.uri, lambda daemon: daemon.getHostname())
        reached = visiting(address, lambda daemon: daemon.getHostname())
    except (NotNow, HostError) as error:
        return Finding("warning", "move-address", f"moves will fail: {error}", cure)
    if reached != own:
        return Finding("error", "move-address", f"{address} leads to {reached}, not {own}", cure)
    return Finding("ok", "move-address", f"{address} answers from here")


def _logs(config: AgentConfig) -> Finding:
    folder = config.libvirt.log_dir
    if Path(folder).is_dir():
        return Finding("ok", "domain-logs", f"{folder} is there")
    message = f"there is no {folder}, so a crash can pass for a power-off after libvirtd's restart"
    cure = "set libvirt.log_dir to where libvirtd logs its domains; in a container, mount it"
    return Finding("error", "domain-logs", message, cure)


def _untold(check: str) -> Finding:
    return Finding("unknown", check, "libvirt cannot tell", "cure libvirt first")
