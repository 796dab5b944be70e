"""Release 1 and this checkout, each run from a virtual environment of its own."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
RELEASE_1 = HERE.parents[1] / ".tools/release-1"


class Release:
    def __init__(self, name, python, folder):
        self.name = name
        self._python = str(python)
        # The settings of whoever runs the tests could name a real cell.
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    def python(self, *arguments):
        """With -I, neither release can import the other's code."""
        return [self._python, "-I", *map(str, arguments)]

    def program(self, command):
        return self.python("-m", "moorage.cli", *shlex.split(command), "--json")

    async def __call__(self, command):
        """The JSON of a command that must succeed."""
        return json.loads(await self._output(self.program(command), status=0))

    async def lines(self, command):
        output = await self._output(self.program(command), status=0)
        return [json.loads(line) for line in output.splitlines()]

    async def refusal(self, command):
        """The message of a command that must fail."""
        output = await self._output(self.program(command), status=1)
        return json.loads(output.splitlines()[-1])["error"]["message"]

    async def version(self):
        return (await self._output(self.python("-m", "moorage.cli", "--version"), status=0)).strip()

    async def states(self, export):
        output = await self._output(self.python(HERE / "print_states.py", export), status=0)
        states, owned = zip(*map(json.loads, output.splitlines()), strict=True)
        return states, owned

    async def _output(self, argv, status):
        done = await asyncio.to_thread(
            subprocess.run,
            argv,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert done.returncode == status, f"{shlex.join(argv)}\n{done.stdout}{done.stderr}"
        return done.stdout


def release_1(folder):
    python = RELEASE_1 / "bin/python"
    assert python.exists(), "release 1 is not installed; run `just test-upgrade`"
    return Release("old", python, folder)


def this_release(folder):
    return Release("new", sys.executable, folder)
