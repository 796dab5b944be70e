"""A dev cell's process of hosts, which also keeps a journal of every state of its machines.

python -m tests.chaos.rack SERVER CELL FLEET FOLDER

A host's switches work past NATS, as a BMC does. Making the file FOLDER/HOST.SWITCH flips one, and
the file goes once that is done. FOLDER/HOST.is-off is there while the host has no power.
"""

import asyncio
import runpy
import sys
from pathlib import Path

from moorage.devcell import rack
from moorage.simulation.hardware import kept


class _SwitchedHost(rack.RackedHost):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._obeying = asyncio.create_task(self._obey(Path(sys.argv[-1], self.sim.host.name)))

    async def _obey(self, plug):
        is_off = plug.with_suffix(".is-off")
        is_off.unlink(missing_ok=True)
        while True:
            await asyncio.sleep(0.1)
            for switch in ("power-off", "power-on", "partition", "heal"):
                if not (request := plug.with_suffix(f".{switch}")).exists():
                    continue
                if switch == "power-off":
                    await self.power_off()
                    is_off.touch()
                elif switch == "power-on":
                    is_off.unlink(missing_ok=True)
                    self.power_on()
                else:
                    self.cable.is_cut = switch == "partition"
                request.unlink()


def main():
    folder, replace_file = Path(sys.argv[-1]), kept.replace_file
    folder.mkdir(exist_ok=True)
    with (folder / "journal").open("ab", buffering=0) as journal:

        def note(path, data):
            journal.write(b"\n%s %s" % (path.stem.encode(), data))

        def replace_and_note(path, data):
            replace_file(path, data)
            note(path, data)

        # The last process may have been killed between the two.
        for path in sorted(folder.glob("*.json")):
            note(path, path.read_bytes())
        kept.replace_file = replace_and_note
        rack.RackedHost = _SwitchedHost
        runpy.run_module("moorage.devcell.hosts", run_name="__main__")


if __name__ == "__main__":
    main()
