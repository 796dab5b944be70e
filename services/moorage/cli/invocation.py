"""What the global flags said, which every command is given."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter


@dataclass(frozen=True, kw_only=True)
class Invocation:
    server: str | None
    cell: str | None
    json: bool
    credentials: str | None = None
    project: str | None = None


Call = Annotated[Invocation, Parameter(parse=False)]
