"""Commands on projects."""

from moorage.domain.names import require_name
from moorage.messages.commands.base import NamedCommand


class CreateProject(NamedCommand, frozen=True, kw_only=True):
    pass


class DeleteProject(NamedCommand, frozen=True, kw_only=True):
    pass


class ChangeMember(NamedCommand, frozen=True, kw_only=True):
    user: str

    def check(self) -> None:
        super().check()
        require_name(self.user, "user")
