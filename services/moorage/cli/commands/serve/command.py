"""moorage serve"""

import typing
from typing import Annotated, Literal

from cyclopts import App, Parameter

from moorage.cli.daemon import Insecure, Metrics, running, say_ready
from moorage.cli.flags import File, LogLevel
from moorage.cli.invocation import Call
from moorage.cli.loop import until_stopped
from moorage.messages.operations import Role
from moorage.runtime.logs import configure_logs
from moorage.state.deciding.context import DEFAULT_POLICY

app = App(name="serve")
app.command(
    "moorage.cli.commands.serve.gateway:gateway",
    name="gateway",
    help="Serve the HTTP API and the dashboard.",
)


@app.default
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
    """Run a control service.

    It prints `ready`, or {"ready": true}, once it serves. It keeps nothing on disk, and exits at
    a record that it cannot read. Give every scheduler the same --policy, and every supervisor the
    same --fencing.
    """
    from moorage.control.roles import serve_roles
    from moorage.planning.scoring import require_policy
    from moorage.supervisor.fence_agents import load_fencing

    configure_logs(log_level)
    require_policy(policy)
    roles = typing.get_args(Role) if role == "all" else (role,)
    settings = load_fencing(fencing) if "supervisor" in roles else None
    with until_stopped():
        async with running(call, role, insecure, metrics) as (bus, vitals):
            bus.require_service("serve")
            await serve_roles(bus, roles, lambda: say_ready(call), settings, policy, vitals)
