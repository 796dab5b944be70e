"""moorage instance console"""

from typing import Annotated

from cyclopts import Parameter

from moorage.cli.consoles.serial import attach_terminal
from moorage.cli.consoles.vnc import listening, serve_viewers
from moorage.cli.flags import Switch, Timeout, Whole
from moorage.cli.invocation import Call
from moorage.cli.loop import until_stopped
from moorage.cli.session import asking
from moorage.client import Invalid
from moorage.messages.consoles import OpenConsole


async def console(
    name: str,
    /,
    *,
    vnc: Switch = False,
    port: Annotated[Whole | None, Parameter(show_default=False)] = None,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Type into a guest's serial console, until Ctrl-]; or see its screen.

    Only new output is shown, so press Enter for a prompt. Piped input ends the session once the
    guest has been quiet for 2 s. A serial port has one session: opening it again takes it over,
    also from virsh. With --json, output comes as lines of {"text"}.

    --vnc prints an address, or {"address", "port"}, and needs no password. On Linux it admits only
    your own programs and root's; elsewhere every user of the machine. The screen is an emulated VGA
    adapter, and does not show what the guest draws only on its GPU.

    Parameters
    ----------
    vnc
        Offer the screen to any VNC viewer on this machine, until Ctrl-C.
    port
        The port on 127.0.0.1 for --vnc. By default, a free one.
    """
    OpenConsole(name=name)  # So that a wrong name is `invalid` with no cell in reach.
    if port is not None and not vnc:
        raise Invalid("--port is for the screen; add --vnc")
    with until_stopped():
        if vnc:
            with listening(port or 0) as listener:
                async with asking(call, timeout) as client:
                    await serve_viewers(client, name, listener, as_json=call.json)
        else:
            async with asking(call, timeout) as client, client.open_console(name) as serial:
                await attach_terminal(serial, name, as_json=call.json)
