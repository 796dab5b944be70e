"""NATS's version, and whether it syncs. It tells the second only to its system account."""

import asyncio
import contextlib
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import nats.errors

from moorage.access.folder import open_folder
from moorage.access.nats_config import SYSTEM
from moorage.access.roster import Node
from moorage.bus.connection import Bus, connect
from moorage.bus.credentials import Credentials
from moorage.bus.tasks import cancellable
from moorage.cli.commands.doctor.clocks import judge_node_clocks
from moorage.cli.commands.doctor.findings import Finding
from moorage.domain.errors import MoorageError

_FIRST_TO_SYNC = (2, 10, 0)
_FIRST_TRIED = (2, 10, 27)
# The first release of each line in which a client's message traces obey its permissions.
_FIRST_SEALED: dict[tuple[int, ...], tuple[int, ...]] = {(2, 11): (2, 11, 15), (2, 12): (2, 12, 6)}
_ASKING_S = 3
_SETTING = "`jetstream { sync_interval: always }`"
_UPGRADE = "upgrade NATS to 2.10.27 or later"


class _Said(NamedTuple):
    id: str
    version: str
    syncs: bool
    ahead: timedelta
    """Of this machine's clock."""


async def check_nodes(bus: Bus, access: Path | None) -> list[Finding]:
    nodes = await _ask_nodes(bus, access) if access else {}
    version = bus.server_info["version"]
    versions = sorted({version, *(said.version for said in nodes.values() if said)}, key=_numbers)
    findings = [judge_versions(versions, is_clustered="cluster" in bus.server_info)]
    if silent := [name for name, said in nodes.items() if not said]:
        message = f"no answer from {', '.join(silent)}"
        findings.append(Finding("warning", "nats-nodes", message, "start NATS there"))
    if ahead := {name: said.ahead for name, said in nodes.items() if said}:
        findings += judge_node_clocks(ahead)
    return [*findings, _sync(versions[0], nodes)]


def judge_versions(versions: list[str], *, is_clustered: bool) -> Finding:
    """The oldest comes first."""
    for version in versions:
        if _numbers(version) < (sealed := _FIRST_SEALED.get(_numbers(version)[:2], ())):
            message = f"{version} lets any identity append to the ledger (CVE-2026-33249)"
            cure = f"upgrade NATS to {'.'.join(map(str, sealed))} or later"
            return Finding("error", "nats-version", message, cure)
    version = versions[0]
    if is_clustered and _numbers(version) < _FIRST_TO_SYNC:
        return Finding("error", "nats-version", f"a cluster of {version} loses records", _UPGRADE)
    if _numbers(version) < _FIRST_TRIED:
        return Finding("warning", "nats-version", f"{version} is old", _UPGRADE)
    return Finding("ok", "nats-version", version)


def _sync(oldest: str, nodes: dict[str, _Said | None]) -> Finding:
    risk = "so a power cut can lose acknowledged records"
    if _numbers(oldest) < _FIRST_TO_SYNC:
        message = f"{oldest} cannot sync every record, {risk}"
        return Finding("warning", "nats-sync", message, f"{_UPGRADE}, and set {_SETTING}")
    if lax := [name for name, said in nodes.items() if said and not said.syncs]:
        message = f"syncing is put off on {', '.join(lax)}, {risk}"
        return Finding("error", "nats-sync", message, f"set {_SETTING} there, and restart it")
    if nodes and all(nodes.values()):
        return Finding("ok", "nats-sync", f"every record is synced on {', '.join(nodes)}")
    if nodes:
        return Finding("unknown", "nats-sync", "not every node has answered", "start them all")
    return Finding(
        "unknown",
        "nats-sync",
        "NATS tells this only to its system account",
        f"see that each node has {_SETTING}, or name the cell's access folder with --dir",
    )


async def _ask_nodes(bus: Bus, access: Path) -> dict[str, _Said | None]:
    """Nothing, if the folder is that of some other NATS."""
    with open_folder(access) as folder:
        nodes, system = folder.roster.nodes, folder.impersonate(SYSTEM)
    if not (bus.credentials and bus.credentials.cell == system.cell):
        return {}
    answers = await asyncio.gather(*(_ask(node, system) for node in nodes))
    if bus.server_info["server_id"] not in [said.id for said in answers if said]:
        return {}
    return {node.name: said for node, said in zip(nodes, answers, strict=True)}


async def _ask(node: Node, system: Credentials) -> _Said | None:
    with contextlib.suppress(MoorageError, nats.errors.Error, TimeoutError), cancellable():
        async with (
            asyncio.timeout(_ASKING_S),
            connect(node.url, system.cell, system, name="moorage doctor", patient=False) as bus,
        ):
            id, version = bus.server_info["server_id"], bus.server_info["version"]
            reply = await bus.nats.request(f"$SYS.REQ.SERVER.{id}.JSZ", timeout=_ASKING_S)
            said = json.loads(reply.data)
            ahead = datetime.fromisoformat(said["server"]["time"]) - datetime.now(UTC)
            config = said.get("data", {}).get("config", {})
            return _Said(id, version, config.get("sync_always", False), ahead)
    return None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
