"""moorage agent"""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli.commands.agent.discover import capture, discover
from moorage.cli.daemon import Insecure, Metrics, running, say_ready
from moorage.cli.flags import File, LogLevel
from moorage.cli.invocation import Call
from moorage.cli.loop import until_stopped
from moorage.cli.render.output import print_json, say
from moorage.cli.settings import Settings
from moorage.domain.errors import Forbidden
from moorage.runtime.logs import configure_logs

app = App(name="agent")
app.command(discover)
app.command(capture)


@app.default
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

    It prints `ready`, or {"ready": true}, once it serves. On SIGTERM it exits at once. Its guests
    keep running, and it carries on where it was at its next start.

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
        async with running(call, "agent", insecure, metrics, own) as (bus, vitals):
            if (held := bus.credentials) and (held.role, held.name) != ("agent", loaded.name):
                raise Forbidden(
                    f"this host is {loaded.name}, and the credentials are those of {held}; "
                    f"use those of `moorage access add agent {loaded.name}`, or set the host's name"
                )
            await run_on_this_host(bus, loaded, lambda: say_ready(call), vitals)


@app.command
def mark_shared(path: Path, /, *, call: Call) -> None:
    """Mark a mounted folder as a shared pool, so that an unmounted one never passes for it.

    Hosts that read the same marker have the same pool, whatever its path. With --json it prints
    {"path", "marker"}.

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
