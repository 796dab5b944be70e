"""Operations on consoles. Each is a POST, so that no session stands in a URL."""

from moorage.messages import consoles
from moorage.messages.operations.base import Operation
from moorage.messages.views import ConsoleText

OPEN_CONSOLE = Operation(
    "instance.console",
    "supervisor",
    consoles.OpenConsole,
    consoles.ConsoleSession,
    {"POST /v1/instances/{name}/console": "Open a session with its serial port or its screen"},
    for_members="instance",
)
READ_SESSION = Operation(
    "console.read",
    "supervisor",
    consoles.ReadSession,
    ConsoleText,
    {"POST /v1/instances/{name}/console/read": "Wait a moment for what the guest sends next"},
    for_members="instance",
)
WRITE_SESSION = Operation(
    "console.write",
    "supervisor",
    consoles.WriteSession,
    consoles.Written,
    {"POST /v1/instances/{name}/console/write": "Send bytes to the guest"},
    for_members="instance",
)
CLOSE_SESSION = Operation(
    "console.close",
    "supervisor",
    consoles.InSession,
    consoles.Written,
    {"POST /v1/instances/{name}/console/close": "End the session"},
    for_members="instance",
)
