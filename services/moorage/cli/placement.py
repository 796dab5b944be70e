"""The flags that say where an instance, a volume or a copy may go."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Group, Parameter

from moorage.cli.flags import Repeated
from moorage.domain.constraints import Constraint

PLACEMENT = Group("Placement", sort_key=1)

CopyStorage = Annotated[
    str | None,
    Parameter(metavar="POOL", help="By default a shared pool, if the instance's host has one."),
]


@Parameter(name="*", group=PLACEMENT)
@dataclass(frozen=True, kw_only=True)
class Placement:
    storage: Annotated[str | None, Parameter(metavar="POOL")] = None
    """The storage pool for new disks."""
    node_pool: Annotated[str | None, Parameter(metavar="POOL")] = None
    """Only hosts of this node pool."""
    host: Annotated[str | None, Parameter(metavar="HOST")] = None
    """Only this host, for this placement."""
    constraint: Annotated[Repeated, Parameter(metavar="RULE")] = ()
    """Only hosts that pass 'ATTR OP VALUE', as in 'meta.rack != b'. Repeatable."""

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        if not self.constraint:
            return ()

        from moorage.planning.constraints.operators import parse_constraint

        return tuple(map(parse_constraint, self.constraint))


ANYWHERE = Placement()
