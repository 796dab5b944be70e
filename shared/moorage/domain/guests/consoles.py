"""A guest's consoles, and the bounds on sessions with them."""

from typing import Literal

ConsoleKind = Literal["serial", "vnc"]

MAX_WRITE_BYTES = 32 * 1024
MAX_READ_BYTES = 128 * 1024
MAX_BACKLOG_BYTES = 1024 * 1024
"""Of serial output that nobody has read. A guest is never made to wait for its reader."""

MAX_SCREENS = 8
"""VNC sessions of one instance."""
MAX_SESSIONS = 128
"""Of one host."""
MAX_RECENT_SESSIONS = 64
"""Of one instance: those that are open, and those that have ended within `LEASE_S`."""

LEASE_S = 60
"""A host ends a session that it has not heard of for this long, and remembers an ended one for as
long again."""
OPEN_WITHIN_S = 30
"""How long a record opens its session. It is less than `LEASE_S`, so none opens a second."""
