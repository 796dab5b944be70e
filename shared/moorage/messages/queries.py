"""Requests that change nothing. Each is answered at the ledger's head."""

from moorage.domain.errors import Invalid
from moorage.domain.guests.specs import GpuRequest
from moorage.domain.limits import MAX_INSTANCES, require_at_most, require_offset
from moorage.domain.names import require_name, require_pairs, require_text
from moorage.messages.commands import Request, RosterRow, guests


class ListQuery(Request, frozen=True, kw_only=True):
    after: str | None = None
    """The `next` of the page before."""

    def check(self) -> None:
        require_text(self.after or "", "after")


class ListInProject(ListQuery, frozen=True, kw_only=True):
    project: str | None = None
    all_projects: bool = False
    """List all that the caller may see."""

    @property
    def is_across_projects(self) -> bool:
        return self.all_projects

    def check(self) -> None:
        super().check()
        if self.all_projects and self.project is not None:
            raise Invalid("project and all_projects contradict each other; keep one")


class ListInstances(ListInProject, frozen=True, kw_only=True):
    labels: dict[str, str] = {}
    host: str | None = None
    """With no `project`, a list by `host` or `ids` covers all that the caller may see."""
    ids: tuple[str, ...] | None = None

    @property
    def is_across_projects(self) -> bool:
        """Hosts and ids belong to the whole cell."""
        is_of_the_cell = self.host is not None or self.ids is not None
        return self.all_projects or (self.project is None and is_of_the_cell)

    def check(self) -> None:
        super().check()
        require_pairs(self.labels, "labels")
        require_at_most(len(self.ids or ()), MAX_INSTANCES, "instances in a request")
        for id in self.ids or ():
            require_text(id, "an id")
        if self.host is not None:
            require_name(self.host, "host")


class ListQueue(ListInProject, frozen=True, kw_only=True):
    @property
    def is_across_projects(self) -> bool:
        """A cell has one queue."""
        return self.project is None


class ListSnapshots(ListInProject, frozen=True, kw_only=True):
    instance: str | None = None

    def check(self) -> None:
        super().check()
        if self.instance is not None:
            require_name(self.instance, "instance")


class Show(Request, frozen=True, kw_only=True):
    name: str

    def check(self) -> None:
        require_name(self.name, "name")


class QueryInProject(Request, frozen=True, kw_only=True):
    project: str | None = None


class ShowInstance(QueryInProject, frozen=True, kw_only=True):
    name: str

    def check(self) -> None:
        require_name(self.name, "name")


class CompareInstances(QueryInProject, frozen=True, kw_only=True):
    """Only the cell can tell these: a profile has several names, and user data is kept secret."""

    each: tuple[RosterRow, ...] = ()
    gpus: tuple[GpuRequest, ...] = ()
    user_data: str | None = None
    ssh_keys: tuple[str, ...] = ()

    def check(self) -> None:
        require_at_most(len(self.each), MAX_INSTANCES, "instances in a request")
        guests.check_gpus(self.gpus)
        guests.check_cloud_init(self.user_data, self.ssh_keys)
        for row in self.each:
            require_name(row.name, "name")
            guests.check_cloud_init(None, row.ssh_keys)


class ShowVolume(QueryInProject, frozen=True, kw_only=True):
    volume: str

    def check(self) -> None:
        require_text(self.volume, "volume")


class ReadConsole(ShowInstance, frozen=True, kw_only=True):
    offset: int = 0
    """The `offset` of the reply before."""

    def check(self) -> None:
        super().check()
        require_offset(self.offset)
