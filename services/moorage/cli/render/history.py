"""History, for people."""

from collections.abc import Iterator, Mapping, Sequence

from moorage.cli.render.cards import tally
from moorage.cli.render.output import note, print_section, print_table, say, table
from moorage.domain.errors import plain
from moorage.domain.names import is_name
from moorage.domain.projects import full_name
from moorage.domain.sizes import show_mib
from moorage.messages.codec import encode
from moorage.messages.event_wording import show_gpus, show_place, some
from moorage.messages.history import Entry, Refusal
from moorage.messages.points import show_time
from moorage.messages.records import Asked, Basis
from moorage.planning.explain.survey import Candidate, Survey
from moorage.replay.explain import Denial, Explanation, Placement
from moorage.replay.redecide import Redecided
from moorage.replay.rerun import Outcome, Place
from moorage.replay.states import Change, Changes, State

_LONGEST_VALUE = 60


def print_entry(entry: Entry) -> None:
    # Not a table, whose widths would have to wait for the last line.
    text = entry.text.replace("\n", " ")
    asked = f"  [request {entry.request_id}]" if entry.verb else ""
    say(f"{entry.seq:>6}  {show_time(entry.time)}  {entry.kind:<25} {text}{asked}")


def print_refusal(refusal: Refusal) -> None:
    headline = refusal.message.partition("\n")[0]
    say(
        f"{show_time(refusal.time)}  {refusal.asked.verb}  {refusal.code}: {headline}"
        f"  [request {refusal.request_id}]"
    )


def print_state(state: State) -> None:
    if state.time is None:
        say("the cell did not exist yet")
        return
    say(f"after record {state.seq}, of {show_time(state.time)}")
    print_section(
        ("HOST", "STATE", "INSTANCES", "FREE VCPUS", "FREE MEMORY", "VGPUS"),
        (
            (
                host.name,
                host.state + ",cordoned" * host.cordoned,
                host.instances,
                f"{host.free_vcpus}/{host.vcpus}",
                show_mib(host.free_memory_mib),
                tally(vgpu.profile for card in host.cards for vgpu in card.vgpus),
            )
            for host in state.hosts
        ),
    )
    print_section(
        ("INSTANCE", "STATE", "HOST", "GPUS", "DETAIL"),
        (
            (full_name(i.project, i.name), i.state, i.host, show_gpus(i.gpus), i.detail)
            for i in state.instances
        ),
    )
    print_section(
        ("VOLUME", "STATE", "HOST", "SIZE", "INSTANCE", "DETAIL"),
        (
            (
                full_name(each.project, each.name),
                each.state,
                each.host,
                show_mib(each.size_mib),
                each.instance,
                each.detail,
            )
            for each in state.volumes
        ),
    )


def print_changes(changes: Changes) -> None:
    say(f"from record {changes.since} to record {changes.seq}")
    print_section(
        ("KIND", "NAME", "CHANGE"),
        ((each.noun, each.name, "; ".join(_change(each))) for each in changes.changes),
    )
    if not changes.changes:
        note("nothing changed")


def _change(change: Change) -> Iterator[str]:
    before, after = change.before, change.after
    if before is None or after is None:
        whole = before or after or {}
        where = f" on {whole['host']}" if whole.get("host") else ""
        yield f"{'gone; it was' if before else 'new:'} {whole.get('state')}{where}"
        return
    nested = [field for field, value in before.items() if isinstance(value, tuple | dict)]
    for field in (field for field in before if field not in nested):
        yield f"{field} {_value(before[field])} -> {_value(after[field])}"
    if nested:
        yield f"changed {', '.join(nested)}"


def _value(value: object) -> str:
    text = value if isinstance(value, str) and is_name(value) else encode(value).decode()
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def print_redecided(found: Redecided) -> None:
    print_table(
        ("RECORD", "REQUEST", "RECORDED", "NOW"),
        (
            (
                each.seq,
                each.request_id,
                _places(each.recorded),
                _outcome(Outcome(each.now, each.refusal)),
            )
            for each in found.differences
        ),
    )
    say(f"{len(found.differences):,} of {found.placements:,} placements would differ")
    if found.kept:
        note(f"{found.kept:,} members kept their place through a conflict, and were taken as given")


def print_explanation(explanation: Explanation) -> None:
    for entry in explanation.timeline:
        print_entry(entry)
    sections: list[Placement | Denial] = [*explanation.placements, *explanation.refusals]
    sections.sort(key=lambda each: each.refusal.time if isinstance(each, Denial) else each.time)
    for index, each in enumerate(sections):
        if index or explanation.timeline:
            say()
        if isinstance(each, Denial):
            _print_denial(each)
        else:
            _print_placement(each)


def _print_placement(placement: Placement) -> None:
    places = placement.recorded.places
    if places and all(each.is_evicted for each in places):
        names = some([each.name for each in places])
        say(f"Record {placement.seq} evicted {names}, because of {placement.because}")
        return
    say(f"Record {placement.seq} placed {_places(places)}")
    if placement.asked:
        _print_request(placement.request_id, placement.actor, placement.asked)
    else:
        say(f"  because of {placement.because}")
    if placement.basis:
        say(f"  {_basis(placement.basis)}")
    _print_surveys(placement.surveys)
    _print_verdict(placement.now, is_same=placement.now == placement.recorded)


def _print_denial(denial: Denial) -> None:
    refusal = denial.refusal
    headline, *further = refusal.message.split("\n  ")
    say(f"Refused at {show_time(refusal.time)}, after record {refusal.saw}: {headline}")
    # 0.1.0 stored users' line breaks among the message's own, so the bar marks all as quoted.
    for line in further:
        say(f"  | {line}")
    _print_request(refusal.request_id, refusal.actor, refusal.asked)
    _print_surveys(denial.surveys)
    if denial.now:
        is_same = plain(denial.now.refusal or "") == plain(refusal.message)
        _print_verdict(denial.now, is_same=is_same)


def _print_verdict(now: Outcome, *, is_same: bool) -> None:
    say(f"  this release decides {'the same' if is_same else f'otherwise: {_outcome(now)}'}")


def _print_request(id: str, actor: str, asked: Asked) -> None:
    say(f"  request {id} by {actor}: {asked.verb} {bytes(asked.command).decode()}")


def _basis(basis: Basis) -> str:
    seen = f"policy {basis.policy}, on the state after record {basis.saw}"
    if not basis.conflicts:
        return seen
    return (
        f"{seen}; first planned after record {basis.first_saw}, it met {basis.conflicts} "
        f"conflict{'s' * (basis.conflicts > 1)}, and {basis.kept} kept their place"
    )


def _print_surveys(surveys: Mapping[str, Survey]) -> None:
    for name, survey in surveys.items():
        hosts = survey.able + sum(map(len, survey.removed.values()))
        say(f"  {survey.able} of {hosts} hosts could take {name}")
        for reason, names in survey.removed.items():
            say(f"    out, as they {reason}: {some(names)}")
        parts = list(survey.best[0].score) if survey.best else []
        rows = ((_place(each), *each.score.values()) for each in survey.best)
        for line in table(("BEST", *(part.upper().replace("_", " ") for part in parts)), rows):
            print(f"    {line}")
        if survey.verdict:
            say(f"    {survey.verdict}")
        for part, meaning in survey.meanings.items():
            say(f"      {part.replace('_', ' ')}: {meaning}")


def _outcome(outcome: Outcome) -> str:
    return outcome.refusal.partition("\n")[0] if outcome.refusal else _places(outcome.places)


def _places(places: Sequence[Place]) -> str:
    placed = some([f"{each.name} on {_place(each)}" for each in places if not each.is_evicted])
    evicted = some([each.name for each in places if each.is_evicted])
    return (placed or "nothing") + f", evicting {evicted}" * bool(evicted)


def _place(place: Place | Candidate) -> str:
    return show_place(place.host, place.gpus) + (f" in {place.pool}" if place.pool else "")
