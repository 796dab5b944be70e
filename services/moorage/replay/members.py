"""History as a member reads it: a project's entries and refusals, and never a record."""

import dataclasses
from collections.abc import AsyncIterator

from msgspec.structs import replace

from moorage.client.history import History
from moorage.domain.errors import NotFound, quoted
from moorage.domain.projects import full_name, split_name
from moorage.domain.times import CellTime
from moorage.messages.event_wording import describe
from moorage.messages.history import Entry, ProjectHistoryPage
from moorage.messages.points import is_beyond
from moorage.replay.entries import Selection, narrow
from moorage.replay.explain import Denial, Explanation, refusals_of, selections_about
from moorage.state.history.concerns import Concerns


class ProjectPast:
    def __init__(self, history: History, start: ProjectHistoryPage) -> None:
        self._history = history
        self._start = start
        self.first = start.first
        """The records before this one are compacted."""

    @classmethod
    async def open(cls, history: History, project: str | None) -> "ProjectPast":
        """Raises `Forbidden` unless the caller may read the project's history."""
        return cls(history, await history.end_of_project(project))

    async def time(self) -> CellTime:
        return self._start.time

    async def records(
        self, selection: Selection, *, follow: bool = False
    ) -> AsyncIterator[list[Entry]]:
        """The selected entries of each record that has any."""
        since, until = selection.since, selection.until
        after = since if isinstance(since, int) else 0
        async for page in self._history.of_project(self._start.project, after, follow=follow):
            by_record: dict[int, list[Entry]] = {}
            for entry in page.entries:
                is_due = (since is None or is_beyond(entry, since)) and not is_beyond(entry, until)
                if is_due and (found := self._selected(entry, selection)):
                    by_record.setdefault(entry.seq, []).append(found)
            for entries in by_record.values():
                yield entries
            if (isinstance(until, int) and page.last >= until) or any(
                is_beyond(entry, until) for entry in page.entries
            ):
                return

    async def explain(self, subject: str) -> Explanation:
        """With no placements: deciding them again takes the state of the whole cell."""
        project, timeline = self._start.project, []
        about = selections_about(subject, project)
        async for entries in self.records(Selection()):
            for entry in entries:
                found = (self._selected(entry, selection) for selection in about)
                if selected := next(filter(None, found), None) or _if_batch(entry, subject):
                    timeline.append(selected)
        refusals = await refusals_of(self._history, subject, full_name(project, subject))
        if not timeline and not refusals:
            raise NotFound(
                f"the history of project {project} has no instance, volume or request "
                f"{quoted(subject)}; `moorage events` shows what it has"
            )
        return Explanation(subject, tuple(timeline), (), tuple(map(Denial, refusals)), self.first)

    def _selected(self, entry: Entry, selection: Selection) -> Entry | None:
        if not selection.takes(entry, entry.event):
            return None
        project, event = self._start.project, entry.event
        concerns = Concerns(
            instances={getattr(event, "instance", name): name for name in entry.instances[:1]},
            volumes=dict(zip(entry.volumes, entry.volumes, strict=True)),
            hosts=dict.fromkeys(entry.hosts),
            project=project,
        )
        if entry.volumes and (volume := getattr(event, "volume", None)):
            concerns.volumes[volume] = entry.volumes[0]
        narrowed = narrow(event, concerns, dataclasses.replace(selection, project=project))
        if narrowed is None or narrowed[0] == event:
            return entry if narrowed else None
        event, concerns = narrowed
        instances, volumes = tuple(concerns.instances.values()), tuple(concerns.volumes.values())
        hosts = tuple(concerns.hosts)
        text = describe(event, instances, volumes, hosts)
        return replace(
            entry, event=event, instances=instances, volumes=volumes, hosts=hosts, text=text
        )


def _if_batch(entry: Entry, name: str) -> Entry | None:
    """The creation of the batch of that name, whose members have a number after it."""
    stems = {split_name(each)[1].rstrip("0123456789") for each in entry.instances}
    return entry if entry.kind == "instances.created" and stems == {f"{name}-"} else None
