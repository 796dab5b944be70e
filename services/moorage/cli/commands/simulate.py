"""moorage simulate"""

from moorage.cli.commands.plan import Policy
from moorage.cli.flags import File
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_json_lines, say
from moorage.cli.render.simulate import print_summary, show_line
from moorage.simulation.inputs import read_inputs
from moorage.simulation.simulate import Simulation
from moorage.state.deciding.context import DEFAULT_POLICY


def simulate(
    *,
    fleet: File,
    workload: File,
    policy: Policy = DEFAULT_POLICY,
    call: Call,
) -> None:
    """Run a workload on a fleet with the scheduler's own rules, on a virtual clock.

    Hosts obey at once, and no decision sees runs_s or a later line. at_s and runs_s are from 0 to
    10,000,000,000 s. At one time, ends come first, and then arrivals in the file's order. The same
    files always give the same output. In the summary, `over time` is the GPU in use in each tenth
    of the run.

    A bad or refused line is not tried again, and the rest goes on. A line whose at_s is wrong, or
    earlier than one above it, is refused at the latest time so far; instance is null if no name
    can be read. With min_count, the instances that do not fit are refused. A dry run or a repeated
    request_id starts nothing. The status is 0 if both files were readable.

    With --json it prints a line for each event, with event, at_s, instance and, outside `default`,
    project. The events are queued and ended; started, with host and gpus; evicted, with for and
    for_project; moved, with all four; and refused, with error. The time before an eviction counts
    towards runs_s. The end of a lease is ended too, but frees only the room on the host.

    Parameters
    ----------
    fleet
        The hosts, as YAML or JSON.
    workload
        One request to create instances a line, as JSON, in order of time.
        It arrives at at_s, and each instance is deleted once it has run for runs_s seconds:
        {"at_s": 0, "runs_s": 60, "name": "web", "vcpus": 2, "memory_mib": 4096}
    policy
        How to choose among the places that fit: usable, pack or spread.
    """
    offline, jobs = read_inputs(fleet, workload, policy)
    simulation = Simulation(offline)
    lines = simulation.run(jobs)
    if call.json:
        print_json_lines(lines)
        return
    for line in lines:
        say(show_line(line))
    say()
    print_summary(simulation)
