"""The HTTP routes that the table of operations gives."""

import re
from dataclasses import dataclass
from typing import Any, Literal, cast

from moorage.messages.operations import OPERATIONS, Operation

Method = Literal["GET", "POST", "DELETE"]


@dataclass(frozen=True)
class Route:
    """A request's fields come from the path, and from the body of a POST or else the query."""

    method: Method
    path: str
    operation: Operation[Any, Any]
    summary: str

    @property
    def in_path(self) -> list[str]:
        return re.findall(r"\{(\w+)\}", self.path)

    @property
    def singles_out(self) -> bool:
        """The path names one instance, for a command that takes `names` or `labels`."""
        return bool(self.in_path) and "names" in self.operation.request.__struct_fields__


def _route(operation: Operation[Any, Any], line: str) -> Route:
    method, path = line.split()
    return Route(cast(Method, method), path, operation, operation.routes[line])


ROUTES = tuple(_route(each, line) for each in OPERATIONS.values() for line in each.routes)
