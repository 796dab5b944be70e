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
