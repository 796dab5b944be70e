"""moorage plan"""

from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter

from moorage.cli.flags import File
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_json_lines, say
from moorage.cli.render.plan import Summary
from moorage.config.files import read_text
from moorage.domain.errors import MoorageError
from moorage.messages.codec import decode
from moorage.messages.commands import CreateInstances
from moorage.messages.replies import Batch
from moorage.simulation.fleet import read_fleet
from moorage.simulation.offline import OfflineCell
from moorage.state.deciding.context import DEFAULT_POLICY

_NAMED_HOSTS = 4


def plan(
    *,
    fleet: File,
    workload: File,
    policy: Annotated[str, Parameter(metavar="POLICY")] = DEFAULT_POLICY,
    call: Call,
) -> None:
    """Place a workload on a fleet with the scheduler's own planner, offline.

    Parameters
    ----------
    fleet
        The hosts, as YAML or JSON.
    workload
        One request to create instances a line, as JSON. Each takes effect before the next.
    policy
        How to choose among the places that fit: usable, pack or spread.
    """
    hosts = ((host.name, host.inventory) for host in read_fleet(fleet).hosts)
    planner = OfflineCell(hosts, policy)
    outcomes = _outcomes(planner, read_text(workload))
    if call.json:
        print_json_lines(outcome for _, _, outcome in outcomes)
        return
    summary = Summary(planner)
    for number, command, outcome in outcomes:
        summary.add(number, command, outcome)
        say(_describe(number, command, outcome))
    say()
    summary.print()


def _outcomes(
    planner: OfflineCell, workload: str
) -> Iterator[tuple[int, CreateInstances | None, Batch | MoorageError]]:
    # Not splitlines(), which also splits at characters that a JSON string may hold.
    for number, line in enumerate(workload.split("\n"), 1):
        if line.strip():
            command = None
            try:
                command = decode(line.encode(), CreateInstances)
                yield number, command, planner.create(command)
            except MoorageError as error:
                error.message = f"line {number}: {error.message}"
                error.detail["line"] = number
                yield number, command, error


def _describe(number: int, command: CreateInstances | None, batch: Batch | MoorageError) -> str:
    if isinstance(batch, MoorageError):
        return batch.message.partition("\n")[0]
    first, last = batch.instances[0].name, batch.instances[-1].name
    names = first if first == last else f"{first} to {last}"
    hosts = list(dict.fromkeys(member.host for member in batch.instances))
    where = ", ".join(hosts) if len(hosts) <= _NAMED_HOSTS else f"{len(hosts)} hosts"
    placed, asked = len(batch.instances), len(command.names) if command else 0
    verb = "would place" if command and command.dry_run else "placed"
    return f"line {number}: {verb} {names} on {where}" + f" ({placed} of {asked})" * (
        placed < asked
    )
