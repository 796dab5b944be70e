"""The steps that bring projects to what the file says."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from moorage.cli.commands.apply.file import Entry, WantedProject
from moorage.cli.commands.apply.steps import Change, Present, Step, show_change
from moorage.client import ProjectView
from moorage.domain.gpus.cards import profile_key


def lower_shares(entry: Entry[WantedProject], present: Present) -> Iterator[Step]:
    """Before any is raised, since the shares of a model may not add up to more than the fleet."""
    if view := present.projects.get(entry.wanted.create.name):
        changed = _changed_shares(entry, view, present)
        lower = {model: new for model, new in changed.items() if _is_lower(view, model, new)}
        yield from _update(entry, view, present, share=lower)


def project_steps(entry: Entry[WantedProject], present: Present) -> Iterator[Step]:
    wanted, client = entry.wanted.create, present.client
    if (view := present.projects.get(wanted.name)) is None:
        create = partial(
            client.create_project,
            wanted.name,
            share=wanted.share,
            limits=wanted.limits,
            min_run_s=wanted.min_run_s,
            file_id=present.file_id,
        )
        yield Step([Change("create", "project", wanted.name)], create, entry.place)
    else:
        changed = _changed_shares(entry, view, present)
        higher = {model: new for model, new in changed.items() if not _is_lower(view, model, new)}
        limits = (
            _changed(view.limits, wanted.limits) if present.governs(entry, view, "limits") else {}
        )
        min_run_s = None if wanted.min_run_s == view.min_run_s else wanted.min_run_s
        yield from _update(entry, view, present, share=higher, limits=limits, min_run_s=min_run_s)
    if view is None or present.governs(entry, view, "members"):
        have, want = set(view.members if view else ()), set(entry.wanted.members)
        for users, what, take in (
            (have - want, "remove", client.remove_member),
            (want - have, "add", client.add_member),
        ):
            for user in sorted(users):
                change = Change("update", "project", wanted.name, detail=f"{what} member {user}")
                yield Step([change], partial(take, wanted.name, user), entry.place)


def _changed_shares(
    entry: Entry[WantedProject], view: ProjectView, present: Present
) -> dict[str, float | None]:
    if not present.governs(entry, view, "share"):
        return {}
    spelled = {profile_key(model): model for model in view.share}
    wanted = {spelled.get(profile_key(m), m): n for m, n in entry.wanted.create.share.items()}
    return _changed(view.share, wanted)


def _changed(have: Mapping[str, Any], want: Mapping[Any, Any]) -> dict[str, Any]:
    """None takes one away."""
    return {key: want.get(key) for key in (*have, *want) if have.get(key) != want.get(key)}


def _is_lower(view: ProjectView, model: str, cards: float | None) -> bool:
    return (cards or 0) < view.share.get(model, 0)


def _update(
    entry: Entry[WantedProject], view: ProjectView, present: Present, **fields: Any
) -> Iterator[Step]:
    details = [
        show_change(f"{kind}.{key}", getattr(view, kind).get(key), new)
        for kind in ("share", "limits")
        for key, new in fields.get(kind, {}).items()
    ]
    if fields.get("min_run_s") is not None:
        details.append(show_change("min_run_s", view.min_run_s, fields["min_run_s"]))
    if details:
        change = Change("update", "project", view.name, detail="; ".join(details))
        update = partial(present.client.update_project, view.name, **fields)
        yield Step([change], update, entry.place)
