"""What a story is told with."""

import asyncio
import shlex
import shutil
import textwrap
from collections.abc import Awaitable, Callable
from pathlib import Path

from msgspec.structs import replace

from moorage.bus.connection import Bus
from moorage.cli.app import bind
from moorage.cli.invocation import Invocation
from moorage.cli.render.output import error_lines, say
from moorage.client import Client, Failed, MoorageError, Patience
from moorage.simulation.controls import Inspection, inspect_host

_WIDEST_PROSE = 100
_LOOK_EVERY_S = 0.1
_LOOKS = 300


class Stage:
    """The commands that it shows are the very ones that it runs."""

    def __init__(self, bus: Bus, server: str, folder: Path) -> None:
        self.client = Client(bus, Patience())
        self.folder = folder
        self.checks: list[str] = []
        self._bus = bus
        self._call = Invocation(server=server, cell=bus.subjects.cell, json=False)

    def tell(self, text: str) -> None:
        width = min(shutil.get_terminal_size().columns, _WIDEST_PROSE)
        say("", *textwrap.wrap(text, width))

    async def run(self, command: str) -> None:
        """`--project` must come last, since it is the program's flag and no command's."""
        say("", f"$ moorage {command}")
        words, _, project = command.partition(" --project ")
        call = replace(self._call, project=project or None)
        if work := bind(shlex.split(words), call)():
            await work

    async def refused(self, command: str) -> MoorageError:
        try:
            await self.run(command)
        except MoorageError as error:
            say(*error_lines(error))
            return error
        raise Failed(f"the demo expected a refusal of `moorage {command}`")

    async def inspect(self, host: str) -> Inspection:
        return await inspect_host(self._bus, host)

    def check(self, claim: str, found: object, expected: object) -> None:
        if found != expected:
            raise Failed(f"the demo's check failed: {claim}; expected {expected}, found {found}")
        self.checks.append(claim)
        say(f"checked: {claim}")

    async def awaits(
        self, claim: str, look: Callable[[], Awaitable[object]], expected: object
    ) -> None:
        """Check what comes about by itself, after a while."""
        for _ in range(_LOOKS):
            if (found := await look()) == expected:
                break
            await asyncio.sleep(_LOOK_EVERY_S)
        self.check(claim, found, expected)
