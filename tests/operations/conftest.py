import asyncio
import contextlib
import uuid

import pytest

from moorage.control.roles import serve_roles
from moorage.runtime.health import serving_endpoints
from moorage.runtime.listening import Address
from moorage.runtime.vitals import Vitals
from tests.harness import ROLES, end, eventually
from tests.operations.scraping import Systemd


@pytest.fixture
async def port(cell):
    """That of `serve all --metrics`, which takes the place of the cell's services."""
    for role in ROLES:
        await cell.stop_service(role)
    vitals, ready = Vitals(), asyncio.Event()
    vitals.bus = await cell.connect()
    async with serving_endpoints(Address("127.0.0.1", 0), vitals) as address:
        serving = asyncio.create_task(serve_roles(vitals.bus, ROLES, ready.set, vitals=vitals))
        await eventually(lambda: ready.is_set() or serving.done())
        yield address.port
        await end(serving)


@pytest.fixture
async def systemd():
    with contextlib.closing(Systemd(f"@moorage-test-{uuid.uuid4().hex}")) as listening:
        yield listening
