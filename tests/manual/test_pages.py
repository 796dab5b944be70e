"""The manual's links lead somewhere, and the manual stays short."""

import re

import pytest

from tests.manual.generated import FILES
from tests.manual.markdown import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
MOST_WORDS = 22_000


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def links_of(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    return {link for link in links if "://" not in link}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchors_of(target).count(anchor) == 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_to_one_place(page):
    assert [link for link in links_of(page) if not resolves(link, page)] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_of(ROOT / "README.md")}

    assert set(PAGES[1:]) - linked == set()


def test_the_pages_that_code_names_exist():
    files = [ROOT / "justfile"]
    for folder in ("shared", "services", "deploy", "tests"):
        files += [each for each in (ROOT / folder).rglob("*") if each.suffix != ".pyc"]
    named = {
        (file, page.decode())
        for file in files
        if file.is_file() and "node_modules" not in file.parts
        for page in re.findall(rb"docs/[\w/-]+\.md(?:#[\w-]+)?", file.read_bytes())
    }

    assert named
    assert [each for each in named if not resolves(each[1], ROOT / "README.md")] == []


def test_the_written_pages_stay_short():
    written = set(PAGES) - set(FILES) - {ROOT / "CHANGELOG.md"}

    assert sum(len(page.read_text().split()) for page in written) < MOST_WORDS
