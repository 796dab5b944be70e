"""The pages of --help. `just docs` writes them from the commands' own docstrings.

Importing the parser and a command, and laying out its flags, would take fifteen times as long.
"""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

FILE = Path(__file__).with_name("help.txt")
BETWEEN_PAGES = "\n\f\n"

_FLAG_WITH_VALUE = re.compile(r"^  (--\S+) [A-Z]", re.MULTILINE)


def page_for(arguments: Sequence[str]) -> str:
    """That of the longest command that the arguments name."""
    texts = FILE.read_text(encoding="utf-8").rstrip().split(BETWEEN_PAGES)
    pages = {_command_of(page): page for page in texts}
    with_values = _FLAG_WITH_VALUE.findall(pages[()])
    command: tuple[str, ...] = ()
    for before, word in itertools.pairwise(["", *arguments]):
        if before not in with_values and (*command, word) in pages:
            command += (word,)
    return pages[command]


def _command_of(page: str) -> tuple[str, ...]:
    """A page starts as in `Usage: moorage instance show [OPTIONS] NAME`."""
    return tuple(itertools.takewhile(lambda word: word[0].islower(), page.split(maxsplit=8)[2:]))
