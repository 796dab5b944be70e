"""The commands of docs/guides/deploy.md."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/guides/deploy.md"

_BLOCK = re.compile(
    r"^```sh\n# On the (control machine|host)\n(.*?)^```$", re.MULTILINE | re.DOTALL
)


def steps():
    """For each numbered step, its blocks: where each is run, and its text."""
    text = PAGE.read_text()
    sections = re.findall(r"^## (\d)\. (.*?)(?=^## )", text, re.MULTILINE | re.DOTALL)
    found = {int(number): _BLOCK.findall(body) for number, body in sections}
    assert 2 * sum(map(len, found.values())) == text.count("```"), "a block would not be run"
    return found
