"""Sessions with a guest's console: what users ask, and what the supervisor relays to the host.

Each direction numbers its bytes from 0, and every request says where it stands. So any request may
be lost or repeated, and no byte is missed or typed twice.
"""

from msgspec import Struct

from moorage.domain.guests.consoles import MAX_WRITE_BYTES, ConsoleKind
from moorage.domain.ids import InstanceId
from moorage.domain.limits import require_at_most, require_offset
from moorage.domain.names import require_text
from moorage.messages.commands import NamedInProject
from moorage.messages.queries import ShowInstance


class OpenConsole(NamedInProject, frozen=True, kw_only=True):
    kind: ConsoleKind = "serial"


class ConsoleSession(Struct, frozen=True):
    seq: int
    project: str
    session: str
    """It serves only the user who opened it."""


class InSession(ShowInstance, frozen=True, kw_only=True):
    session: str

    def check(self) -> None:
        super().check()
        require_text(self.session, "session")


class ReadSession(InSession, frozen=True, kw_only=True):
    offset: int = 0
    """The `offset` of the reply before. It tells the host that the bytes before it have arrived."""

    def check(self) -> None:
        super().check()
        require_offset(self.offset)


class WriteSession(InSession, frozen=True, kw_only=True):
    offset: int = 0
    """How many bytes came before these."""
    data: bytes = b""
    """With none, the request only keeps the session open."""

    def check(self) -> None:
        super().check()
        require_offset(self.offset)
        require_at_most(len(self.data), MAX_WRITE_BYTES, "bytes in a write")


class Written(Struct, frozen=True):
    offset: int
    """How many bytes the host has taken in all. Send the others again."""


class Attach(Struct, frozen=True, kw_only=True):
    """Asks a host for a session. A repeat gets the same one."""

    instance: InstanceId
    user: str
    kind: ConsoleKind
    opening: str
    """Tells the user's openings apart."""
    wait_s: float


class Attached(Struct, frozen=True):
    key: str


class Exchange(Struct, frozen=True, kw_only=True):
    """A user's request in a session, as its host gets it."""

    instance: InstanceId
    user: str
    key: str
    offset: int = 0
    data: bytes = b""
    wait_s: float
    """How long the host may wait for the guest before it answers."""
