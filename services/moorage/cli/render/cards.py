"""GPUs in few words."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from moorage.domain.names import natural_order
from moorage.messages.views import CardView

_SERIES = re.compile(r"(.*-\d+)([A-Z]\w*)")


def tally(profiles: Iterable[str]) -> str:
    return ", ".join(f"{count} x {profile}" for profile, count in Counter(profiles).items())


def show_used(card: CardView) -> str:
    """Rounded so that 0% is empty and 100% is full."""
    percent = card.used * 100 // max(card.capacity, 1)
    return f"{max(percent, 1) if card.used else 0}%"


def show_fits(fits: Mapping[str, int]) -> list[str]:
    """How many of each profile fit.

    Profiles that differ only in their series, and of which equally many fit, are written together
    as a shell would: 4 x T4-4{Q,C,A}.
    """
    groups: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for profile, count in fits.items():
        if count:
            match = _SERIES.fullmatch(profile)
            stem, series = (match[1], match[2]) if match else (profile, "")
            groups[stem, count].append(series)
    return [
        f"{count} x {stem}{series[0] if len(series) == 1 else '{' + ','.join(series) + '}'}"
        for (stem, count), series in sorted(groups.items(), key=lambda g: natural_order(g[0][0]))
    ]
