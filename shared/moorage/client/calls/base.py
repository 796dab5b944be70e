"""What every call of a client needs."""

from collections.abc import Callable
from typing import Self, TypeVar

from moorage.bus import connection
from moorage.client.history import History
from moorage.client.waiting import Patience, ask
from moorage.client.watch import Listed, Listing, Watch, list_all
from moorage.messages.commands import CommandInProject
from moorage.messages.operations import Ask, Operation, Reply
from moorage.messages.views import Page

Change = TypeVar("Change", bound=CommandInProject)

NOT_ACCEPTED = "it is not accepted yet: "


class Calls:
    def __init__(
        self,
        bus: connection.Bus,
        patience: Patience,
        progress: Callable[[str], None] | None = None,
        project: str | None = None,
    ) -> None:
        self._project = project
        self._bus = bus
        self._patience = patience
        self._progress = progress
        self._watch = Watch(bus, patience, progress)
        self.history = History(bus, patience, project)

    def in_project(self, project: str | None) -> Self:
        """A client on the same connection, for the instances and volumes of another project."""
        return type(self)(self._bus, self._patience, self._progress, project)

    async def _ask(self, operation: Operation[Ask, Reply], request: Ask) -> Reply:
        def told(cause: str) -> None:
            if self._progress:
                self._progress(f"{NOT_ACCEPTED}{cause}")

        return await ask(
            self._bus, operation, request.in_project(self._project), self._patience, told
        )

    async def _list(
        self, operation: Operation[Listing, Page[Listed]], query: Listing
    ) -> list[Listed]:
        return await list_all(self._bus, operation, query, self._patience)
