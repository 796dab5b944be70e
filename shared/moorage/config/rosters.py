"""A roster: a table with a row for each instance, as any spreadsheet saves it."""

import contextlib
import csv
import difflib
import io
import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path

from moorage.config.files import at_line, read_text
from moorage.config.ssh_keys import require_ssh_key
from moorage.domain.errors import Invalid, quoted
from moorage.domain.limits import MAX_INSTANCES, require_at_most
from moorage.domain.names import require_name, require_pairs
from moorage.messages.commands import RosterRow

Row = tuple[int, list[str]]
"""Its line, and its cells."""

_COLUMNS = {
    **dict.fromkeys(("name", "instance", "instance-name"), "name"),
    **dict.fromkeys(("owner", "user", "username", "user-name", "login"), "owner"),
    **dict.fromkeys(
        ("key", "keys", "ssh-key", "ssh-keys", "sshkey", "public-key", "pubkey"), "key"
    ),
    **dict.fromkeys(("label", "labels"), "labels"),
}
_LABEL = re.compile(r"label[:. ] *(.+)", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|count:?", re.IGNORECASE)
_SEPARATORS = ",;\t|"
_MOST_ROWS_ABOVE_THE_HEADER = 50


def read_roster(path: Path, stem: str | None) -> tuple[RosterRow, ...]:
    """With no column of names, the instances are called STEM-OWNER."""
    (line, header), *rows = _table(path)
    rows = [row for row in rows if row[1] != header]  # As on each printed page.
    members: dict[str, RosterRow] = {}
    try:
        columns = _columns(header)
        if "name" not in columns and stem is None:
            raise Invalid(
                "there is no column `name`; add one, or give a NAME to put before the owners"
            )
        require_at_most(len(rows), MAX_INSTANCES, "rows")
        for line, cells in rows:
            if line == rows[-1][0] and _TOTAL.fullmatch(first := next(filter(None, cells))):
                raise Invalid(f"the last row says {quoted(first)}; delete it, or move it up")
            member = _member(columns, cells, stem)
            if members.setdefault(member.name, member) is not member:
                raise Invalid(f"an earlier row is called {member.name} too")
    except Invalid as error:
        raise at_line(path, line, error.message) from error
    if not members:
        raise at_line(path, line, "no row follows the header")
    return tuple(members.values())


def _table(path: Path) -> list[Row]:
    """From the header on, without empty rows. Of the ways to read it, that with most known
    columns is meant, and then that with most columns."""
    text = read_text(path)
    headers = [
        (sum(_spelling(cell) in _COLUMNS for cell in cells), line, len(cells), separator)
        for separator in _SEPARATORS
        for line, cells in _first_rows(text, separator)
        if any(_COLUMNS.get(_spelling(cell)) in ("name", "owner") for cell in cells)
    ]
    if not headers:
        raise at_line(path, None, "no row is a header with a column `name` or `owner`")
    _, first, _, separator = max(headers, key=lambda each: (each[0], -each[1], each[2]))
    try:
        return list(islice((r for r in _rows(text, separator) if r[0] >= first), MAX_INSTANCES + 2))
    except csv.Error as error:
        raise at_line(path, None, f"a quote is misplaced, or never closed ({error})") from error


def _first_rows(text: str, separator: str) -> Iterator[Row]:
    with contextlib.suppress(csv.Error):  # That is no table, with this separator.
        yield from islice(_rows(text, separator), _MOST_ROWS_ABOVE_THE_HEADER)


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _spelling(heading: str) -> str:
    return re.sub(r"[\s_]+", "-", heading.lower())


def _columns(header: list[str]) -> list[str]:
    """Each is a word of `_COLUMNS`, a label's key after a colon, or nothing."""
    columns = []
    for heading in header:
        word = _spelling(heading)
        if label := _LABEL.fullmatch(heading):
            column = f":{_spelling(label[1])}"
        elif word in _COLUMNS or not word:
            column = _COLUMNS.get(word, "")
        elif meant := difflib.get_close_matches(word, _COLUMNS, n=1, cutoff=0.8):
            raise Invalid(
                f"is the column {quoted(heading)} meant to be `{meant[0]}`? Call it so, or for a "
                f"label `label:{word}`"
            )
        else:
            column = f":{word}"
        if column.startswith(":"):
            require_pairs({column[1:]: ""}, "the heading of a label")
        if column in columns and column not in ("", "key", "labels"):
            raise Invalid(f"two columns give the {column.removeprefix(':')}; remove one")
        columns.append(column)
    return columns


def _member(columns: list[str], cells: list[str], stem: str | None) -> RosterRow:
    filled = [pair for pair in zip_longest(columns, cells, fillvalue="") if pair[1]]
    if any(not column for column, _ in filled):
        raise Invalid("a cell is under no heading; a cell that holds the separator needs quotes")
    owner = dict(filled).get("owner", "").lower()
    if owner:
        require_name(owner, "the owner")
    name = dict(filled).get("name", "").lower() or (f"{stem}-{owner}" if stem and owner else "")
    if not name:
        raise Invalid("the row has no name")
    if " " in name and owner:
        raise Invalid(f"{quoted(name)} cannot name an instance; call that column `person`")
    require_name(name, "the name")
    lines = (each for column, cell in filled if column == "key" for each in cell.split("\n"))
    keys = tuple(" ".join(each.split()) for each in lines if each.strip())
    for key in keys:
        require_ssh_key(key, f"the key of {name}")
    labels = {column[1:]: cell for column, cell in filled if column.startswith(":")}
    for cell in (cell for column, cell in filled if column == "labels"):
        labels |= _pairs(cell)
    if heading := next((key for key, value in labels.items() if " AAAA" in value), None):
        raise Invalid(f"the column {quoted(heading)} holds an SSH key; call it `key`")
    require_pairs(labels, "labels")
    return RosterRow(name=name, owner=owner or None, ssh_keys=keys, labels=labels)


def _pairs(cell: str) -> Iterator[tuple[str, str]]:
    for pair in filter(None, re.split(r"[\s,;]+(?=[\w./-]+=|$)", cell)):
        key, equals, value = pair.partition("=")
        if not equals:
            raise Invalid(f"labels are written as in seat=4, group=a; not {quoted(cell)}")
        yield key.strip(), value.strip()
