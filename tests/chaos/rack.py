"""A dev cell's process of hosts, which also keeps a journal of every state of its machines.

python -m tests.chaos.rack SERVER CELL FLEET FOLDER
"""

import runpy
import sys
from pathlib import Path

from moorage.simulation.hardware import kept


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
        runpy.run_module("moorage.devcell.hosts", run_name="__main__")


if __name__ == "__main__":
    main()
