"""What all requests have in common."""

import copy
from typing import Self

from msgspec import Struct
from msgspec.structs import force_setattr

from moorage.domain import limits
from moorage.domain.constraints import Constraint
from moorage.domain.errors import Invalid
from moorage.domain.limits import require_at_most
from moorage.domain.names import require_name, require_request_id, require_text
from moorage.domain.storage.images import Firmware


class Request(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    request_id: str | None = None
    """Marks the log lines that the request causes. A command with an id is safe to repeat."""

    def __post_init__(self) -> None:
        if self.request_id is not None:
            require_request_id(self.request_id)
        if (project := getattr(self, "project", None)) is not None:
            require_name(project, "project")
        if (file_id := getattr(self, "file_id", None)) is not None:
            require_name(file_id, "file_id")
        self.check()

    def check(self) -> None:
        """Raise `Invalid` if a field is wrong."""

    def with_id(self, request_id: str) -> Self:
        require_request_id(request_id)
        return self._unchecked_copy(request_id=request_id)

    def in_project(self, project: str | None) -> Self:
        """The request for that project, unless it names its own, or is about none."""
        if project is None or getattr(self, "project", project) is not None:
            return self
        require_name(project, "project")
        return self._unchecked_copy(project=project)

    def _unchecked_copy(self, **changes: object) -> Self:
        """For changes that cannot make it wrong. `replace` would check every field again."""
        changed = copy.copy(self)
        for field, value in changes.items():
            force_setattr(changed, field, value)
        return changed


class Command(Request, frozen=True, kw_only=True):
    @property
    def is_dry_run(self) -> bool:
        return False

    def as_recorded(self) -> Self:
        """The command as the ledger holds it: without its id, and without secrets."""
        return self._unchecked_copy(request_id=None)


class CommandInProject(Command, frozen=True, kw_only=True):
    project: str | None = None
    """By default a member's only project, and otherwise `default`."""


class NamedCommand(Command, frozen=True, kw_only=True):
    name: str

    def check(self) -> None:
        require_name(self.name, "name")


class NamedInProject(CommandInProject, frozen=True, kw_only=True):
    name: str

    def check(self) -> None:
        require_name(self.name, "name")


def require_bootable(firmware: Firmware, *, secure_boot: bool) -> None:
    if secure_boot and firmware == "bios":
        raise Invalid("Secure Boot needs UEFI firmware, not BIOS")


def check_placement(
    storage: str | None,
    node_pool: str | None,
    host: str | None,
    constraints: tuple[Constraint, ...],
) -> None:
    for field, name in (("storage", storage), ("node_pool", node_pool), ("host", host)):
        if name is not None:
            require_name(name, field)
    require_at_most(len(constraints), limits.MAX_CONSTRAINTS, "constraints")
    for constraint in constraints:
        require_at_most(len(str(constraint)), limits.MAX_TEXT_CHARS, "characters in a constraint")
        for part in (constraint.attribute, constraint.operator, constraint.value):
            require_text(part, "a constraint")
