"""moorage queue"""

from moorage.cli.flags import Timeout
from moorage.cli.invocation import Call
from moorage.cli.render.instances import print_queue
from moorage.cli.render.output import print_json
from moorage.cli.session import asking


async def queue(*, timeout: Timeout = None, call: Call) -> None:
    """List what waits, in order, and why: in every project that you may see, or in --project."""
    async with asking(call, timeout) as client:
        waiting = await client.queue()
    (print_json if call.json else print_queue)(waiting)
