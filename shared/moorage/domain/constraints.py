"""A condition on a host's attributes. `moorage.planning.constraints` gives it its meaning."""

from msgspec import Struct


class Constraint(Struct, frozen=True, forbid_unknown_fields=True):
    attribute: str
    operator: str = "="
    value: str = ""

    def __str__(self) -> str:
        return f"{self.attribute} {self.operator} {self.value}".rstrip()
