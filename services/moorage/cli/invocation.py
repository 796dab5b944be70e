"""What the global flags said, which every command is given."""

from typing import Annotated

from cyclopts import Parameter
from msgspec import Struct


class Invocation(Struct, frozen=True, kw_only=True):
    server: str | None
    cell: str | None
    json: bool
    credentials: str | None = None
    project: str | None = None


Call = Annotated[Invocation, Parameter(parse=False)]
