"""moorage plan"""

from typing import Annotated

from cyclopts import Parameter

from moorage.cli.flags import File
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_json_lines, say
from moorage.cli.render.plan import print_summary, show_answer
from moorage.runtime.garbage import collect_hardly_ever
from moorage.simulation.inputs import read_inputs
from moorage.simulation.plan import Summary, place
from moorage.state.deciding.context import DEFAULT_POLICY

Policy = Annotated[str, Parameter(metavar="POLICY")]


def plan(
    *,
    fleet: File,
    workload: File,
    policy: Policy = DEFAULT_POLICY,
    call: Call,
) -> None:
    """Place a workload on a fleet with the scheduler's own planner, offline.

    A bad line gets an error, and the rest goes on; the status is 0 if both files were readable.
    Nothing moves, and there are no images, so give a boot disk in disks_mib. With --json it prints
    a Batch or an error for each line.

    The summary calls free GPU stranded if no request of the workload could use it, whatever the
    storage and rules. What ran out is the resource that most hosts were short of.

    Parameters
    ----------
    fleet
        The hosts, as YAML or JSON.
    workload
        One request to create instances a line, as JSON. Each takes effect before the next.
    policy
        How to choose among the places that fit: usable, pack or spread.
    """
    collect_hardly_ever()
    offline, requests = read_inputs(fleet, workload, policy)
    answers = place(offline, requests)
    if call.json:
        print_json_lines(answer.outcome for answer in answers)
        return
    summary = Summary(offline)
    for answer in answers:
        summary.add(answer)
        say(show_answer(answer))
    say()
    print_summary(summary, offline.cell)
