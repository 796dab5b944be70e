"""moorage dev"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from moorage.bus.connection import DEFAULT_SERVER
from moorage.cli.flags import File, LogLevel, Whole
from moorage.cli.invocation import Call
from moorage.cli.loop import until_stopped
from moorage.cli.render.output import note, print_json, say
from moorage.cli.settings import cell_named
from moorage.devcell.launcher import dev_cell
from moorage.domain.errors import Invalid
from moorage.gateway import listening
from moorage.runtime.logs import configure_logs
from moorage.simulation.captured import captured_fleet
from moorage.simulation.fleet import read_fleet


async def dev(
    *,
    fleet: File | None = None,
    capture: File | None = None,
    folder: Annotated[Path | None, Parameter(name="--dir", metavar="DIR")] = None,
    port: Whole = 4222,
    http_port: Whole | None = None,
    schedulers: Whole = 1,
    log_level: LogLevel = "info",
    call: Call,
) -> None:
    """Run a cell of simulated hosts on loopback, with no credentials, until Ctrl-C.

    Once the hosts are there it prints `ready URL ...`, or {"ready", "server", "cell", "hosts",
    "dir", "http"}. It looks for nats-server, 2.9.10 or later, in MOORAGE_NATS_SERVER, on PATH,
    beside its Python and in /usr/sbin. If one of its processes dies, it stops the rest.

    With --dir, logs are in DIR/logs, the last fleet is the default, and a restart powers every host
    on and heals it. One `dev` may use a folder at a time. A dev cell has no fence agents, so use
    `host fence --already-off`.

    Parameters
    ----------
    fleet
        The hosts, as YAML or JSON. By default, a small fleet with GPUs.
    capture
        In place of a fleet, one host with the cards of a file from `moorage agent capture`.
    folder
        Keep the cell's state here, so that it survives a restart.
    port
        For NATS; 0 takes a free one.
    http_port
        For the dashboard and the HTTP API, which need the extra `gateway`. By default a free one.
    schedulers
        How many scheduler processes race each other, up to 32.
    """
    if fleet and capture:
        raise Invalid("--fleet and --capture each describe all of the hosts; keep one")
    hosts = read_fleet(fleet) if fleet else captured_fleet(capture) if capture else None
    if http_port is not None:
        listening.require_installed()
        # The gateway would find this out too, but only once the cell has started.
        listening.listen_on(f"127.0.0.1:{http_port}", with_tokens=False).close()
    elif listening.is_installed():
        http_port = 0
    name = cell_named(call)
    configure_logs(log_level)
    with until_stopped():
        async with dev_cell(hosts, folder, port, name, schedulers, http_port) as cell:
            count = len(cell.hosts)
            if call.json:
                facts = {"server": cell.url, "cell": name, "hosts": count, "dir": str(cell.folder)}
                print_json({"ready": True, **facts, "http": cell.http_url})
            else:
                urls = " ".join(filter(None, (cell.url, cell.http_url)))
                say(f"ready {urls} (cell {name}, {count} hosts, state in {cell.folder})")
                export = "" if cell.url == DEFAULT_SERVER else f"export MOORAGE_SERVER={cell.url}; "
                note(f"in another shell: {export}moorage host list")
            await cell.watch()
