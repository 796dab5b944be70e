"""No refusal that a form can meet tells its user to add a flag."""

import ast
import re
from pathlib import Path

from tests.gateway.serving import serving

ROOT = Path(__file__).parents[2]
SOURCES = (
    "services/moorage/*/decisions/*.py",
    "shared/moorage/state/**/*.py",
    "shared/moorage/planning/**/*.py",
)
# These answer what no form sends: grace periods, live moves, CD-ROMs, volumes and a resume.
UNMET = re.compile("--(grace|live|cdrom|dry-run)|not an ISO|create one with --host")
FLAG = re.compile(r"(?<![\w-])--[a-z]")


def texts_of(path):
    """Its strings, with a word for each placeholder."""
    tree = ast.parse(path.read_text())
    parts = {id(part) for n in ast.walk(tree) if isinstance(n, ast.JoinedStr) for part in n.values}
    parts |= {id(n.value) for n in ast.walk(tree) if isinstance(n, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            yield "".join(p.value if isinstance(p, ast.Constant) else "7" for p in node.values)
        elif isinstance(node, ast.Constant) and id(node) not in parts:
            yield str(node.value)


async def test_every_flag_has_a_control(cell, page):
    texts = [t for glob in SOURCES for path in ROOT.glob(glob) for t in texts_of(path)]
    cures = [f"a, {text}" for text in texts if FLAG.search(text) and not UNMET.search(text)]
    async with serving(cell.bus) as http:
        await page.goto(str(http.base_url))
        worded = await page.evaluate(
            "async (all) => all.map((await import('./static/actions/terms.js')).inPageTerms)", cures
        )

    assert len(cures) > 20
    # A whole command stays where the page has no control for it.
    assert [text for text in worded if FLAG.search(re.sub("`[^`]*`", "", text))] == []
