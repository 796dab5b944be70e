"""Finding a cell."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from moorage.bus import connection
from moorage.bus.credentials import read_credentials
from moorage.client.client import Client
from moorage.client.waiting import Patience


@contextlib.asynccontextmanager
async def connect(
    server: str | None = None,
    cell: str | None = None,
    *,
    credentials: str | Path | None = None,
    project: str | None = None,
    patience: Patience | None = None,
    progress: Callable[[str], None] | None = None,
) -> AsyncIterator[Client]:
    """Connect to a cell. What is not given comes from MOORAGE_SERVER, MOORAGE_CELL,
    MOORAGE_PROJECT and MOORAGE_CREDENTIALS, and then from the credentials' file.

    During a wait for the hosts, `progress` is told again and again what they have yet to do.
    """
    path = credentials or os.environ.get("MOORAGE_CREDENTIALS")
    held = read_credentials(Path(path)) if path else None
    server = (
        server
        or os.environ.get("MOORAGE_SERVER")
        or (held.server if held else connection.DEFAULT_SERVER)
    )
    cell = (
        cell or os.environ.get("MOORAGE_CELL") or (held.cell if held else connection.DEFAULT_CELL)
    )
    project = project or os.environ.get("MOORAGE_PROJECT") or None
    async with connection.connect(server, cell, held, name="moorage client", patient=False) as bus:
        yield Client(bus, patience or Patience(), progress, project)
