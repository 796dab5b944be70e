"""What `moorage simulate` tells people: a line for each event, then waits, use and restarts."""

from collections.abc import Sequence

from moorage.cli.render.output import counted, print_fields, print_section
from moorage.cli.render.plan import show_refusal
from moorage.domain.errors import plain
from moorage.domain.projects import full_name
from moorage.messages.event_wording import show_gpus, some
from moorage.simulation.lines import Ended, Evicted, Line, Moved, Queued, Refused, Started
from moorage.simulation.simulate import Simulation
from moorage.simulation.usage import ProjectUsage, Usage

_NAMED_LINES = 5
_HEADINGS = (
    *("PROJECT", "STARTED", "REFUSED", "MEAN WAIT", "LONGEST WAIT", "RESTARTS"),
    *("CARD-HOURS", "VCPU-HOURS", "OF THE GPU"),
)


def show_line(line: Line) -> str:
    name = full_name(line.project, line.instance or "")
    match line:
        case Started():
            what = f"started  {name} on {_place(line)}"
        case Moved():
            what = f"moved    {name} to {_place(line)}"
            what += f", for {full_name(line.for_project, line.taker)}" if line.taker else ""
        case Queued():
            what = f"queued   {name}"
        case Evicted():
            what = f"evicted  {name} for {full_name(line.for_project, line.taker)}"
        case Ended():
            what = f"ended    {name}"
        case Refused():
            who = f"{plain(name)}, " if line.instance else ""
            what = f"refused  {who}{show_refusal(str(line.error['message']))}"
    return f"{_clock(line.at_s):>9}  {what}"


def print_summary(simulation: Simulation) -> None:
    usage = simulation.usage()
    ran = any(project.started for project in usage.projects.values())
    print_fields(
        {
            "time": f"{_clock(usage.from_s)} to {_clock(usage.until_s)}" if ran else "nothing ran",
            **_gpus(usage),
            "still queued": some(simulation.still_queued()),
            "invalid": _lines(simulation.invalid_lines),
            "dry runs, repeats": _lines(simulation.idle_lines),
        }
    )
    print_section(_HEADINGS, (_row(name, each, usage) for name, each in usage.projects.items()))


def _gpus(usage: Usage) -> dict[str, str]:
    if not (shares := usage.gpu_shares):
        return {}
    mean, cards = sum(shares) / len(shares), counted(usage.cards, "card")
    return {
        "GPUs": f"{mean:.1%} of {cards} in use on average, {usage.peak_gpu_share:.1%} at most",
        "over time": " ".join(f"{share:.0%}" for share in shares),
    }


def _row(name: str, project: ProjectUsage, usage: Usage) -> tuple[str, ...]:
    return (
        name,
        f"{project.started:,}",
        f"{project.refused:,}",
        _clock(project.mean_wait_s),
        _clock(project.longest_wait_s),
        f"{project.restarts:,}",
        f"{project.card_hours:,.2f}",
        f"{project.vcpu_hours:,.2f}",
        f"{project.gpu_share:.1%}" if usage.cards else "",
    )


def _place(line: Started | Moved) -> str:
    return f"{line.host}, {show_gpus(line.gpus)}" if line.gpus else line.host


def _lines(numbers: Sequence[int]) -> str:
    if not numbers:
        return ""
    named, more = ", ".join(map(str, numbers[:_NAMED_LINES])), len(numbers) - _NAMED_LINES
    return f"line{'s' * (len(numbers) > 1)} {named}" + f" and {more:,} more" * (more > 0)


def _clock(seconds: float) -> str:
    """Hours, minutes and seconds, with milliseconds if there are any."""
    minutes, ms = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{ms / 1000:06.3f}".removesuffix(".000")
