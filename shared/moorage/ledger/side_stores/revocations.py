"""The newest list of the hosts that libvirt must refuse, kept for those that have yet to get it.

It is a copy: `moorage access` signs it anew from its roster.
"""

import nats.js.errors
from nats.js import api

from moorage.bus.connection import Bus
from moorage.ledger.jetstream import jetstream
from moorage.ledger.stores import ensure_stream, replicas_of

_WHAT = "the list of revoked hosts"


async def store_revocations(bus: Bus, pem: str) -> None:
    config = api.StreamConfig(name=_stream(bus), subjects=[_subject(bus)], max_msgs=1)
    async with jetstream(bus, _WHAT) as js:
        await ensure_stream(bus, config, await replicas_of(bus, bus.subjects.stream) or 1)
        await js.publish(_subject(bus), pem.encode())


async def newest_revocations(bus: Bus) -> str:
    """Empty if no host was ever revoked."""
    async with jetstream(bus, _WHAT) as js:
        try:
            return ((await js.get_last_msg(_stream(bus), _subject(bus))).data or b"").decode()
        except nats.js.errors.NotFoundError:
            return ""


def _stream(bus: Bus) -> str:
    return f"MOORAGE_REVOCATIONS_{bus.subjects.cell}"


def _subject(bus: Bus) -> str:
    return f"moorage.{bus.subjects.cell}.revocations"
