"""What a row of the table of operations says."""

from collections.abc import Mapping
from typing import Generic, Literal, TypeVar

from msgspec import Struct

from moorage.messages import commands

Role = Literal["scheduler", "volume-placer", "slot-allocator", "supervisor"]
MemberRule = Literal["never", "project", "instance", "filtered"]
"""What a caller in the role `member` needs for an operation.

never     Nothing will do.
project   To be a member of the request's project.
instance  That, or to own each instance that the request names.
filtered  Nothing, since the answer holds only what the caller may see.
"""
Ask = TypeVar("Ask", bound=commands.Request)
Reply = TypeVar("Reply")


class Operation(Struct, Generic[Ask, Reply], frozen=True, eq=False):
    verb: str
    """The end of its subject."""
    role: Role
    """The service that answers it."""
    request: type[Ask]
    reply: type[Reply]
    routes: Mapping[str, str] = {}
    """Each HTTP method and path that stands for it, with a summary."""
    for_viewers: bool = False
    for_members: MemberRule = "never"
    """Operators may call every operation."""
    while_paused: bool = False
    """A paused cell takes this command. It answers every query anyway."""
    example: object = None
    """A request, for the OpenAPI document."""

    @property
    def is_command(self) -> bool:
        return issubclass(self.request, commands.Command)
