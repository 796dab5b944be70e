"""Putting a change of identities into force, and seeing whether it is."""

import asyncio
import contextlib
import json
from typing import Literal

import nats.errors

from moorage.access.folder import AccessFolder
from moorage.access.invitations import revoked_hosts
from moorage.access.nats_config import SYSTEM
from moorage.access.roster import Identity, Node
from moorage.bus.connection import Bus, connect
from moorage.bus.credentials import Credentials
from moorage.bus.tasks import cancellable
from moorage.domain.errors import Failed, Forbidden, MoorageError
from moorage.ledger.side_stores.revocations import store_revocations

Verdict = Literal["admits", "refuses", "unreachable"]

_RELOAD_S = 5


async def reload_nodes(folder: AccessFolder) -> list[str]:
    """Have each node read its files again, and name those that did. One before 2.10 cannot."""
    system = folder.impersonate(SYSTEM)

    async def reload(node: Node) -> bool:
        with contextlib.suppress(MoorageError, nats.errors.Error, TimeoutError), cancellable():
            async with _connect(node, system) as bus:
                subject = f"$SYS.REQ.SERVER.{bus.server_info['server_id']}.RELOAD"
                reply = await bus.nats.request(subject, timeout=_RELOAD_S)
                return "error" not in json.loads(reply.data)
        return False

    nodes = folder.roster.nodes
    reloaded = await asyncio.gather(*map(reload, nodes))
    return [node.name for node, did in zip(nodes, reloaded, strict=True) if did]


async def try_nodes(folder: AccessFolder, identity: Identity) -> dict[str, Verdict]:
    """What each node makes of an identity. It may have reloaded an old copy of the file."""
    credentials = folder.impersonate(identity)

    async def verdict(node: Node) -> tuple[str, Verdict]:
        try:
            async with _connect(node, credentials):
                return node.name, "admits"
        except MoorageError as error:
            return node.name, "refuses" if isinstance(error, Forbidden) else "unreachable"

    return dict(await asyncio.gather(*map(verdict, folder.roster.nodes)))


async def announce_revoked_hosts(folder: AccessFolder) -> None:
    """Leave the list where every agent looks for it, also one that is away now."""
    if (pem := revoked_hosts(folder)) is None:
        return
    services = (each for each in folder.roster.identities if each.role == "service")
    try:
        if (service := next(services, None)) is None:
            raise Failed("the cell has no service's identity")
        own = folder.impersonate(service)
        async with connect(own.server, own.cell, own, name="moorage access", patient=False) as bus:
            await store_revocations(bus, pem)
    except MoorageError as error:
        raise Failed(
            f"the hosts cannot be told whom their libvirt must refuse: {error.message}; "
            "run `moorage access reload` once the cell answers"
        ) from error


def _connect(node: Node, credentials: Credentials) -> contextlib.AbstractAsyncContextManager[Bus]:
    return connect(node.url, credentials.cell, credentials, name="moorage access", patient=False)
