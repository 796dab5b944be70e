"""Usage, for people and for spreadsheets."""

import csv
import sys
from collections.abc import Sequence

from moorage.cli.render.output import print_table
from moorage.domain.errors import plain
from moorage.messages.usage import UsageRow

_HEADINGS = {
    "card_hours": "CARD-HOURS",
    "own_card_hours": "OWN",
    "borrowed_card_hours": "BORROWED",
    "vcpu_hours": "VCPU-HOURS",
    "memory_gib_hours": "MEMORY GIB-HOURS",
    "storage_gib_hours": "STORAGE GIB-HOURS",
}


def print_usage(rows: Sequence[UsageRow], by: str) -> None:
    lines = ([row.name or "-", *(_rounded(getattr(row, f)) for f in _HEADINGS)] for row in rows)
    heading = by.rpartition(":")[2].upper()
    print_table((heading, *_HEADINGS.values()), lines, empty="nothing was used in that period")


def print_usage_csv(rows: Sequence[UsageRow], by: str) -> None:
    # Quotes keep a cell whole also where a spreadsheet splits at semicolons or spaces.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([by.partition(":")[0], *_HEADINGS])
    writer.writerows([_as_text(row.name), *(getattr(row, f) for f in _HEADINGS)] for row in rows)


def _rounded(hours: float) -> str:
    return "<0.01" if 0 < hours < 0.005 else f"{hours:,.2f}"


def _as_text(text: str) -> str:
    """A spreadsheet takes a cell for a formula, a number or a date unless a letter starts it."""
    return plain(text if not text or text[0].isalpha() else f"'{text}")
