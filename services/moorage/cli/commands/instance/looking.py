"""moorage instance list, show and logs"""

import contextlib
from typing import Annotated

from cyclopts import Parameter

from moorage.cli.commands.instance.changes import Labels
from moorage.cli.flags import AllProjects, Switch, Timeout, parse_pairs
from moorage.cli.invocation import Call
from moorage.cli.loop import until_stopped
from moorage.cli.render.console import ConsolePrinter
from moorage.cli.render.instances import print_instance, print_instances, with_loads
from moorage.cli.render.output import print_json
from moorage.cli.session import asking
from moorage.domain.errors import MoorageError
from moorage.messages.views import GpuLoad


async def list_instances(
    *,
    label: Labels = (),
    host: Annotated[str | None, Parameter(metavar="HOST", help="Only those on this host.")] = None,
    all_projects: AllProjects = False,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """List the instances."""
    labels = parse_pairs(label, "--label")
    async with asking(call, timeout) as client:
        instances = await client.instances(labels=labels, host=host, all_projects=all_projects)
    (print_json if call.json else print_instances)(instances)


async def show(name: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Show an instance, how busy its GPUs are, and where its guest sees each device.

    With --json, each running vGPU also has load_percent and memory_used_mib. A vGPU on a MIG
    partition has no figure of load, and a whole card has neither figure.
    """
    loads: tuple[GpuLoad, ...] = ()
    async with asking(call, timeout) as client:
        instance = await client.instance(name)
        if instance.gpus and instance.state == "running":
            with contextlib.suppress(MoorageError):  # The rest is worth showing without them.
                loads = await client.gpu_loads(name)
    if call.json:
        print_json(with_loads(instance, loads))
    else:
        print_instance(instance, loads)


async def logs(
    name: str, /, *, follow: Switch = False, timeout: Timeout = None, call: Call
) -> None:
    """Show what a guest wrote to its serial console.

    A pipe gets the console's own bytes, and a terminal only the text. With --json it prints
    {"text"}, and with --follow one such object a line.

    Parameters
    ----------
    follow
        Go on showing what it writes, until Ctrl-C.
    """
    printer = ConsolePrinter(as_json=call.json)
    with until_stopped() if follow else contextlib.nullcontext():
        async with asking(call, timeout) as client:
            if follow:
                async for data in client.console(name, follow=True):
                    printer.print(data)
            else:
                printer.print(b"".join([data async for data in client.console(name)]))
