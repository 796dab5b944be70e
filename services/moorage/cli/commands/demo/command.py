"""moorage demo"""

import asyncio
import contextlib
import sys
import tempfile
from pathlib import Path

from moorage.bus import connection
from moorage.cli.commands.demo.stage import Stage
from moorage.cli.commands.demo.stories import STORIES
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_json, say
from moorage.devcell.launcher import dev_cell
from moorage.domain.errors import Failed
from moorage.runtime.logs import configure_logs
from moorage.simulation.fleet import read_fleet

_FLEET = Path(__file__).with_name("fleet.yaml")
_CELL = "demo"
_GIVE_UP_S = 120


async def demo(*, call: Call) -> None:
    """Tell and check the product's stories in a throwaway cell.

    With --json it prints {"stories", "checks"}.
    """
    # Warnings about durability mean nothing for a cell that is thrown away.
    configure_logs("error")
    with contextlib.redirect_stdout(sys.stderr if call.json else sys.stdout):
        try:
            async with asyncio.timeout(_GIVE_UP_S):
                checks = await _perform()
        except TimeoutError as error:
            raise Failed(f"the demo did not finish within {_GIVE_UP_S} s") from error
        say("", f"All {len(checks)} checks passed. For a cell that stays, run `moorage dev`.")
    if call.json:
        print_json({"stories": list(STORIES), "checks": checks})


async def _perform() -> list[str]:
    say("Starting a throwaway cell: real NATS, services and agents, on simulated hardware.")
    with tempfile.TemporaryDirectory(prefix="moorage-demo-") as name:
        folder = Path(name)
        async with (
            dev_cell(read_fleet(_FLEET), folder / "cell", 0, _CELL, 1) as cell,
            connection.connect(cell.url, _CELL, name="moorage demo", patient=False) as bus,
        ):
            stage = Stage(bus, cell.url, folder)
            for number, (title, story) in enumerate(STORIES.items(), 1):
                heading = f"{number}. {title}"
                say("", "", heading, "=" * len(heading))
                await story(stage)
    return stage.checks
