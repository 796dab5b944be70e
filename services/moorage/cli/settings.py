"""Which cell to talk to: by flags, then by MOORAGE_* variables, then by a file."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from msgspec import Struct

from moorage.bus.connection import DEFAULT_CELL, DEFAULT_SERVER
from moorage.bus.credentials import Credentials, read_credentials
from moorage.cli.invocation import Invocation
from moorage.domain.errors import Invalid
from moorage.domain.names import require_name


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    server: str | None = None
    """The URL of NATS, or several with commas between them. By default nats://127.0.0.1:4222."""
    cell: str | None = None
    """The cell's name. By default `default`."""
    credentials: str | None = None
    """A credentials file. It also names its server and its cell."""
    access_dir: str | None = None
    """The access folder, for `access` and `doctor`. By default `moorage-access`."""


Location = tuple[str, str, Credentials | None]
"""The server, the cell and the credentials."""


def locate(call: Invocation, own: Settings | None = None) -> Location:
    return _settle(_sources(call, own))


def locate_as_agent(call: Invocation, agent: Settings) -> Location:
    """As the agent's service would, which has none of this shell's variables."""
    return _settle(chain([agent], _sources(call, None)))


def locate_as_user(call: Invocation, agent: Settings) -> Location:
    """An agent may ask the services nothing, so its file serves only a user with no settings."""
    has_settings = any(
        said.server or said.cell or said.credentials for said in _sources(call, None)
    )
    return locate(call, None if has_settings else agent)


def _settle(sources: Iterable[Settings]) -> Location:
    """Each source fills what those before it leave.

    Credentials name a server and a cell too, which count as said by the source that named them.
    """
    server = cell = credentials = None
    for said in sources:
        server, cell = server or said.server, cell or said.cell
        if said.credentials:
            credentials = read_credentials(Path(said.credentials).expanduser())
            return server or credentials.server, cell or credentials.cell, credentials
    return server or DEFAULT_SERVER, cell or DEFAULT_CELL, None


def cell_named(call: Invocation) -> str:
    """For a cell that is yet to be made, which no credentials can be for."""
    return next((said.cell for said in _sources(call, None) if said.cell), DEFAULT_CELL)


def access_folder(named: Path | None) -> Path:
    return named or Path(_read_file().access_dir or "moorage-access").expanduser()


def project_named(call: Invocation) -> str | None:
    project = (os.environ.get("MOORAGE_PROJECT") or None) if call.project is None else call.project
    if project is not None:  # Also if it is empty, as from an unset shell variable.
        require_name(project, "project")
    return project


def _sources(call: Invocation, own: Settings | None) -> Iterator[Settings]:
    for flag in ("server", "cell", "credentials"):
        # An unset shell variable must not send a command to some other cell.
        if getattr(call, flag) == "":
            raise Invalid(f"--{flag} is empty; give it a value or leave it out")
    yield Settings(call.server, call.cell, call.credentials)
    yield Settings(*(os.environ.get(f"MOORAGE_{key}") for key in ("SERVER", "CELL", "CREDENTIALS")))
    yield own or Settings()
    yield _read_file()


def _read_file() -> Settings:
    named = os.environ.get("MOORAGE_CONFIG")
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    path = Path(named) if named else Path(folder, "moorage", "config.yaml")
    if not (named or os.access(path, os.F_OK)):
        return Settings()

    from moorage.config.documents import read_document  # YAML takes a twentieth of a command.

    return read_document(path, Settings)
