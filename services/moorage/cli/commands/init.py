"""moorage init"""

from typing import Annotated

from cyclopts import Parameter

from moorage.cli.flags import Timeout
from moorage.cli.invocation import Call
from moorage.cli.render.output import counted, print_json, say
from moorage.cli.session import Session
from moorage.ledger.initialising import initialise
from moorage.ledger.stream import Stream
from moorage.messages.records import FORMAT
from moorage.runtime.logs import configure_logs


async def init(
    *,
    replicas: Annotated[
        int | None,
        Parameter(
            metavar="N",
            help="How many NATS nodes keep the ledger. By default it keeps its number, "
            "and a new one gets 3 in a cluster, or 1 on a server on its own.",
        ),
    ] = None,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Create a cell's ledger on NATS, or raise the format of an earlier release's ledger.

    It is safe to repeat. In a cluster it fails if fewer nodes run than the ledger needs. With
    --json it prints {"cell", "created", "replicas", "format", "raised_from"}; the last is null
    unless this run raised the format.
    """
    configure_logs("warning")
    async with Session(call, timeout, None).bus() as bus:
        bus.require_service("init")
        created, raised_from = await initialise(bus, replicas)
        replicas = await Stream(bus).replicas()
    cell = bus.subjects.cell
    if call.json:
        print_json(
            {
                "cell": cell,
                "created": created,
                "replicas": replicas,
                "format": FORMAT,
                "raised_from": raised_from,
            }
        )
    else:
        copies = counted(replicas or 0, "replica")
        say(f"cell {cell} {'is created' if created else 'exists already'}, with {copies}")
        if raised_from:
            say(f"its ledger is raised from format {raised_from} to format {FORMAT}")
