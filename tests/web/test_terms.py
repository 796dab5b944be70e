"""No refusal that a form can meet sends a member to the command line."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = (
    "services/moorage/*/decisions/**/*.py",
    "shared/moorage/messages/wording.py",
    "shared/moorage/state/**/*.py",
    "shared/moorage/planning/**/*.py",
)
# These answer what no member's form sends, such as grace periods, CD-ROMs and volumes.
UNMET = re.compile(
    "--(grace|live|cdrom|dry-run|volume|eject)|not an ISO|create one with --host|"
    "host rebind|until `moorage host show`|shows first"
)
FLAG = re.compile(r"(?<![\w-])--[a-z]|`moorage")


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


async def test_every_flag_and_command_is_put_in_the_page_s_terms(campus, page):
    texts = [t for glob in SOURCES for path in ROOT.glob(glob) for t in texts_of(path)]
    cures = [f"a, {text}" for text in texts if FLAG.search(text) and not UNMET.search(text)]
    await campus.sign_in("alice")

    worded = await page.evaluate(
        "async (all) => all.map((await import('./static/actions/terms.js')).inPageTerms)", cures
    )

    assert len(cures) > 20
    assert not (left := [text for text in worded if FLAG.search(text)]), "\n".join(left)
