"""Checking this host for its agent, with no cell."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from moorage.agent.config import AgentConfig
from moorage.agent.errors import HostError
from moorage.agent.gpus.discovery import DORMANT, EXCLUDED
from moorage.agent.gpus.nvidia.nvml import Nvml
from moorage.agent.gpus.preview import preview_cards
from moorage.agent.gpus.sysfs import RealSysfs, names_in, text_of
from moorage.agent.storage import threads
from moorage.bus.credentials import Credentials
from moorage.bus.servers import is_loopback, parse_urls
from moorage.cli.commands.doctor.findings import Finding, Level
from moorage.cli.commands.doctor.hypervisor import check_hypervisor
from moorage.cli.commands.doctor.pools import check_nfs, check_pool, check_state_dir
from moorage.cli.commands.doctor.shutdown import check_shutdown
from moorage.cli.render.output import counted
from moorage.domain.errors import Invalid

LIMIT_S = 20.0
_BRIDGE_FILTER = "proc/sys/net/bridge/bridge-nf-call-iptables"

Locate = Callable[[], tuple[str, str, Credentials | None]]


async def check_host(
    config: AgentConfig, locate: Locate, root: Path, nvml: Nvml | None
) -> list[Finding]:
    """`root` is where /dev, /proc, /sys, /etc and /run are."""
    checks: list[tuple[str, Callable[[], Iterable[Finding]]]] = [
        ("libvirt", partial(check_hypervisor, config, root)),
        ("libvirt-guests", partial(check_shutdown, root)),
        ("cards", partial(_cards, config, root, nvml)),
        ("state-dir", partial(check_state_dir, config)),
        *(("pool", partial(check_pool, config, pool)) for pool in config.pools),
        *(("nfs", partial(check_nfs, pool, root)) for pool in config.pools if pool.shared),
        ("bridge", partial(_bridges, config, root)),
        ("agent-credentials", partial(_credentials, config, locate)),
    ]
    results = await asyncio.gather(*(_bounded(name, check) for name, check in checks))
    return [finding for findings in results for finding in findings]


async def _bounded(name: str, check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """A dead file server or daemon hangs its own check, and no other."""
    found: list[Finding] = []
    limit = asyncio.timeout(LIMIT_S)
    try:
        async with limit:
            await threads.run(lambda: found.extend(check()))
    except PermissionError as error:
        return [*found, Finding("unknown", name, str(error), "run this as root, as the agent is")]
    except (OSError, HostError) as error:
        cause = f"no answer within {LIMIT_S:g} s" if limit.expired() else str(error)
        cure = "look for a hung daemon, mount or driver in the journal and the kernel's log"
        return [*found, Finding("error", name, cause, cure)]
    return found


def _cards(config: AgentConfig, root: Path, nvml: Nvml | None) -> Iterator[Finding]:
    sysfs = RealSysfs(root / "sys")
    found = preview_cards(config, sysfs, nvml)
    skipped = {id: cause for id, cause in found.skipped.items() if cause != EXCLUDED}
    if names_in(sysfs, "kernel/iommu_groups"):
        yield Finding("ok", "iommu", "it is on")
    elif found.cards or skipped:
        # A driver that makes mdevs on the card itself may manage without.
        is_vital = skipped or not all(each.direct for each in found.traits.values())
        cure = "turn VT-d or AMD-Vi on in the firmware; on Intel, boot with intel_iommu=on"
        yield Finding("error" if is_vital else "warning", "iommu", "it is off", cure)
    else:
        yield Finding("ok", "iommu", "it is off, and no card needs it")
    if version := text_of(sysfs, "module/nvidia/version"):
        yield Finding("ok", "gpu-driver", f"NVIDIA's {version} is loaded")
    for card, _ in found.cards:
        if card.problem:
            cause, _, cure = card.problem.partition("; ")
            cure = cure or "read the kernel's log; drain the host before a reset"
            yield Finding("error", "cards", f"{card.id}: {cause}", cure)
    for id, cause in sorted(skipped.items()):
        cure = "mend that, or name the card in gpus.exclude_cards"
        level: Level = "warning" if id.partition(" ")[0] in found.seen else "error"
        if cause == DORMANT and config.gpus.enable_functions:
            level, cure = "warning", "start the agent, which enables them"
        yield Finding(level, "cards", f"{id} is not offered: {cause}", cure)
    if well := [model.name for card, model in found.cards if not card.problem]:
        yield Finding("ok", "cards", f"{counted(len(well), 'card')}: {', '.join(sorted({*well}))}")
    elif not (found.cards or skipped):
        yield Finding("ok", "cards", "there are none, so guests here get no GPU")


def _bridges(config: AgentConfig, root: Path) -> Iterator[Finding]:
    for network, bridge in config.networks.items():
        if (root / "sys/class/net" / bridge / "bridge").is_dir():
            yield Finding("ok", "bridge", f"network {network} is on {bridge}")
        else:
            message = f"network {network} is not offered: there is no bridge {bridge}"
            yield Finding("error", "bridge", message, "make it, or correct `networks`")
    if not config.networks:
        cure = "name a bridge in the agent's file, as in `networks: {lan: br0}`"
        yield Finding("warning", "bridge", "guests here get no network", cure)
    elif (switch := root / _BRIDGE_FILTER).exists() and switch.read_text().strip() == "1":
        message = "iptables filters guests' traffic, all of which Docker's rules drop"
        cure = "unless you rely on that, set net.bridge.bridge-nf-call-iptables=0 in /etc/sysctl.d"
        yield Finding("warning", "bridge", message, cure)


def _credentials(config: AgentConfig, locate: Locate) -> Iterator[Finding]:
    check = "agent-credentials"
    cure = f"give deploy/join the file of `moorage access invite {config.name}`"
    try:
        server, cell, held = locate()
        urls = parse_urls(server)
    except Invalid as error:
        yield Finding("error", check, error.message, cure)
        return
    if held is None and all(map(is_loopback, urls)):
        yield Finding("ok", check, "there are none, and NATS is on loopback")
    elif held is None:
        yield Finding("warning", check, "there are none, and NATS is not on loopback", cure)
    elif (held.role, held.name, held.cell) != ("agent", config.name, cell):
        message = f"this is host {config.name} of cell {cell}; they are {held}'s of {held.cell}"
        yield Finding("error", check, message, cure)
    else:
        yield Finding("ok", check, f"they are private, and those of {held}")
