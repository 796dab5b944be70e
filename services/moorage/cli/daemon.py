"""What `serve` and `agent` share: their flags, their connection, and saying that they are ready."""

import contextlib
import typing
from collections.abc import AsyncIterator
from typing import Annotated

from cyclopts import Parameter

from moorage.bus import connection
from moorage.cli.flags import Switch
from moorage.cli.invocation import Invocation
from moorage.cli.render.output import print_json, say
from moorage.cli.settings import Settings, locate
from moorage.runtime.listening import parse_address

if typing.TYPE_CHECKING:
    from moorage.runtime.vitals import Vitals

Insecure = Annotated[
    Switch,
    Parameter(
        env_var="MOORAGE_INSECURE", help="Use a NATS off loopback that asks for no credentials."
    ),
]
Metrics = Annotated[
    str | None,
    Parameter(
        env_var="MOORAGE_METRICS",
        metavar="[HOST:]PORT",
        help="Serve /healthz, /readyz and /metrics there. A bare port is on loopback.",
    ),
]


@contextlib.asynccontextmanager
async def running(
    call: Invocation, what: str, insecure: bool, metrics: str | None, own: Settings | None = None
) -> AsyncIterator[tuple[connection.Bus, "Vitals"]]:
    """The endpoints and systemd come first, so that they can tell of a wait for NATS."""
    from moorage.runtime.health import serving_endpoints
    from moorage.runtime.systemd import notifying
    from moorage.runtime.vitals import Vitals

    location, vitals = locate(call, own), Vitals()
    async with contextlib.AsyncExitStack() as exits:
        if metrics:
            address = parse_address(metrics, "--metrics")
            await exits.enter_async_context(serving_endpoints(address, vitals))
        await exits.enter_async_context(notifying(vitals))
        async with connection.connect(
            *location, name=f"moorage {what}", patient=True, must_be_safe=not insecure
        ) as vitals.bus:
            yield vitals.bus, vitals


def say_ready(call: Invocation) -> None:
    if call.json:
        print_json({"ready": True})
    else:
        say("ready")
