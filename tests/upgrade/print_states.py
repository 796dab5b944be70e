"""Print what `replay --from EXPORT --at N --json` prints, for every record N, and beside it
the volumes that go with their instance, which release 1 knew and did not show.

Either release runs this, so it uses only what both have. A process for each record would be slow.
"""

import asyncio
import sys
from pathlib import Path

import msgspec

from moorage.replay.exports import open_export
from moorage.replay.states import Replay


async def print_states(path):
    with open_export(path) as export:
        numbers = [record.seq async for record in export.records()]
        replay = Replay(export)
        for seq in numbers:
            state = await replay.seek(seq)
            disks = [disk for each in replay.cell.instances.values() for disk in each.disks]
            owned = [disk.volume for disk in disks if disk.owned]
            print(msgspec.json.encode([state, owned]).decode())


if __name__ == "__main__":
    asyncio.run(print_states(Path(sys.argv[1])))
