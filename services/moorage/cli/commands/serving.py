"""moorage init, serve and agent"""

import contextlib
import typing
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from moorage.bus import connection
from moorage.cli.commands.discover import discover
from moorage.cli.flags import File, LogLevel, Switch, Timeout
from moorage.cli.invocation import Call, Invocation
from moorage.cli.loop import until_stopped
from moorage.cli.render.output import print_json, say
from moorage.cli.session import Session
from moorage.cli.settings import Settings, locate
from moorage.domain.errors import Forbidden
from moorage.messages.operations import Role
from moorage.runtime.listening import parse_address
from moorage.runtime.logs import configure_logs
from moorage.state.deciding.context import DEFAULT_POLICY

if typing.TYPE_CHECKING:
    from moorage.runtime.vitals import Vitals

serve = App(name="serve")
serve.command(
    "moorage.cli.commands.gateway:gateway",
    name="gateway",
    help="Serve the HTTP API and the dashboard.",
)
agent = App(name="agent")
agent.command(discover)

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


async def init(
    *,
    replicas: Annotated[
        int | None,
        Parameter(
            metavar="N",
            help="How many NATS nodes keep the ledger. By default it keeps its number, "
            "and a new one gets 3 if that many are running, or else 1.",
        ),
    ] = None,
    timeout: Timeout = None,
    call: Call,
) -> None:
    from moorage.ledger.initialising import initialise
    from moorage.ledger.stream import Stream
    from moorage.messages.records import FORMAT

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
        copies = "1 replica" if replicas == 1 else f"{replicas} replicas"
        say(f"cell {cell} {'is created' if created else 'exists already'}, with {copies}")
        if raised_from:
            say(f"its ledger is raised from format {raised_from} to format {FORMAT}")


@serve.default
async def serve_role(
    role: Annotated[Literal[Role, "all"], Parameter(help="Any may run as several replicas.")],
    /,
    *,
    fencing: Annotated[
        File | None, Parameter(env_var="MOORAGE_FENCING", help="The supervisor's fence agents.")
    ] = None,
    policy: Annotated[
        str,
        Parameter(
            metavar="POLICY",
            env_var="MOORAGE_POLICY",
            help="How the scheduler chooses among the places that fit: usable, pack or spread.",
        ),
    ] = DEFAULT_POLICY,
    metrics: Metrics = None,
    insecure: Insecure = False,
    log_level: LogLevel = "info",
    call: Call,
) -> None:
    from moorage.control.roles import serve_roles
    from moorage.planning.scoring import require_policy
    from moorage.supervisor.fence_agents import load_fencing

    configure_logs(log_level)
    require_policy(policy)
    roles = typing.get_args(Role) if role == "all" else (role,)
    settings = load_fencing(fencing) if "supervisor" in roles else None
    with until_stopped():
        async with _running(call, role, insecure, metrics) as (bus, vitals):
            bus.require_service("serve")
            await serve_roles(bus, roles, lambda: _ready(call), settings, policy, vitals)


@agent.default
async def run_agent(
    *,
    config: File | None = None,
    name: Annotated[str | None, Parameter(metavar="HOST")] = None,
    metrics: Metrics = None,
    insecure: Insecure = False,
    log_level: LogLevel = "info",
    call: Call,
) -> None:
    """Run this host's agent.

    Parameters
    ----------
    config
        The host's storage pools, networks and reservations.
    name
        What the cell calls this host, if not what the file or its host name says.
    """
    from moorage.agent.config import load_config
    from moorage.agent.host import run_on_this_host

    configure_logs(log_level)
    loaded = load_config(config, name=name)
    own = Settings(loaded.server, loaded.cell, loaded.credentials)
    if not metrics and loaded.metrics is not None:
        metrics = str(loaded.metrics)
    with until_stopped():
        async with _running(call, "agent", insecure, metrics, own) as (bus, vitals):
            if (held := bus.credentials) and (held.role, held.name) != ("agent", loaded.name):
                raise Forbidden(
                    f"this host is {loaded.name}, and the credentials are those of {held}; "
                    f"use those of `moorage access add agent {loaded.name}`, or set the host's name"
                )
            await run_on_this_host(bus, loaded, lambda: _ready(call), vitals)


@agent.command
def mark_shared(path: Path, /, *, call: Call) -> None:
    """Mark a mounted folder as a shared pool, so that an unmounted one never passes for it.

    Parameters
    ----------
    path
        Mark it once, from any one host.
    """
    from moorage.agent.storage import folders

    marker = folders.mark_shared(path)
    if call.json:
        print_json({"path": str(path), "marker": marker})
    else:
        say(f"{path} is shared pool {marker}")


@contextlib.asynccontextmanager
async def _running(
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


def _ready(call: Invocation) -> None:
    if call.json:
        print_json({"ready": True})
    else:
        say("ready")
