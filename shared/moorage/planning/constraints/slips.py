"""Constraints that are well formed, and cannot mean what was intended.

Only a new request is judged. An instance keeps its rules when the hosts that they name are gone.
"""

import difflib
import re
from collections.abc import Iterable

from moorage.domain.constraints import Constraint
from moorage.domain.errors import Invalid, quoted
from moorage.planning.constraints.operators import ORDERINGS, attributes_in
from moorage.planning.constraints.ordering import is_version, is_version_attribute
from moorage.state.cell import Cell

_OPTIONAL = re.compile(
    r"attr\.(?:gpu\.(?:models|driver\.version)|plugins\.host_volume\..+\.version)"
)
"""An agent reports these only where there is such a thing, so one may ask for their absence."""
_SERIAL = re.compile(r"\d+$|(?<=[-_]).$")
"""What tells apart the keys of a series, as in `rack2` or `team-b`."""
_LEAST_LIKENESS = 0.75
"""One wrong letter in four."""


def require_no_slip(cell: Cell, constraints: Iterable[Constraint], spread_by: str = "host") -> None:
    for constraint in constraints:
        names = attributes_in(constraint)
        for name in names:
            if constraint.operator != "is_not_set" or not _OPTIONAL.fullmatch(name):
                _require_known(cell, name, f"constraint {quoted(str(constraint))}")
        is_ordered = constraint.operator in ORDERINGS and is_version_attribute(names[0])
        if is_ordered and not (names[1:] or is_version(constraint.value)):
            raise Invalid(
                f"constraint {quoted(str(constraint))}: {quoted(constraint.value)} is not a "
                "version; give one, as in 570 or 570.86.10"
            )
    if spread_by != "host":
        _require_known(cell, spread_by, "spread_by")


def _require_known(cell: Cell, name: str, where: str) -> None:
    if any(host.attribute(name) is not None for host in cell.hosts.values()):
        return
    if not (hosts := list(cell.hosts.values())):
        return  # The planner says that there are none.
    kind, _, key = name.partition(".")
    meta = {each for host in hosts for each in host.inventory.meta}
    attributes = set(hosts[0].attributes).union(*(host.inventory.attributes for host in hosts))
    known = [("meta", each) for each in meta]
    known += [("attr", each) for each in attributes if kind == "attr" or each == key]
    meant = [f"{space}.{each}" for space, each in sorted(known) if _is_slip(key, each)]
    if meant:
        raise Invalid(
            f"{where}: no host has {quoted(name)}; did you mean {' or '.join(meant[:3])}?"
        )
    # A key of `meta` that is like no other may be one that the operator sets only now and then.
    if kind == "attr":
        raise Invalid(
            f"{where}: no host has {quoted(name)}; `moorage host show` lists what one reports"
        )


def _is_slip(typed: str, known: str) -> bool:
    typed, known = typed.casefold(), known.casefold()
    if typed != known and _SERIAL.sub("#", typed) == _SERIAL.sub("#", known):
        return False
    if sorted(typed) == sorted(known):
        return True
    return bool(difflib.get_close_matches(typed, [known], cutoff=_LEAST_LIKENESS))
