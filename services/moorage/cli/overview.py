"""The program's branches, and the page that lists them.

Importing the parser and its renderer takes four times as long as all the rest of `moorage --help`,
so this page does without them.
"""

PURPOSE = "Virtual machines on a fleet of GPU hosts."

BRANCHES = {
    "Use a cell": (
        ("instance", "instances:app", "Create virtual machines, and start, stop or delete them."),
        ("volume", "volumes:app", "Create volumes, and attach them to instances."),
        ("snapshot", "snapshots:app", "Copy an instance's disks, and put them back."),
        ("image", "images:app", "Add or make the images that guests start from."),
        ("network", "networks:app", "Give networks subnets, so that guests get addresses."),
        ("host", "hosts:app", "See what hosts hold and what fits; drain, maintain or fence them."),
        ("rebalance", "rebalance:rebalance", "Move instances to free whole cards."),
        ("project", "projects:app", "Give teams projects, with members, shares and limits."),
        ("apply", "apply.command:apply", "Bring the cell to what a file says."),
        ("inventory", "inventory:inventory", "Print instances as an inventory for Ansible."),
        ("queue", "queue:queue", "List the instances that wait for room, and why."),
        ("usage", "usage:usage", "Add up card-hours and more, by project, model or label."),
    ),
    "Look back, and back up": (
        ("events", "history:events", "List what happened, or follow it."),
        ("explain", "history:explain", "Say why something is where it is, or was refused."),
        ("replay", "history:replay", "Show the cell as it was, or decide its past again."),
        ("ledger", "ledger:app", "Export, verify and restore the ledger."),
    ),
    "Try things out": (
        ("demo", "demo.command:demo", "Tell and check its stories in a throwaway cell."),
        ("dev", "sim:dev", "Run a cell of simulated hosts on this machine."),
        ("sim", "sim:app", "Look inside a simulated host, or break it."),
        ("plan", "plan:plan", "Place a workload on a fleet, offline."),
        ("simulate", "simulate:simulate", "Run a workload on a fleet over time, offline."),
    ),
    "Run a cell": (
        ("access", "access:app", "Write a cell's certificates; add or revoke hosts and users."),
        ("init", "init:init", "Create a cell's ledger on NATS."),
        ("serve", "serve:app", "Run a control service."),
        ("agent", "agent:app", "Run this host's agent, or show its cards."),
        ("doctor", "doctor.command:doctor", "Check a cell or a host, and say what to cure."),
        ("completion", "completion:completion", "Print a shell's completion script."),
    ),
}
"""Under each heading: a name, where it is in `moorage.cli.commands`, and what it is for."""

EVERYWHERE = "For every command"

_FLAGS = (
    ("--server URL", "NATS; by default MOORAGE_SERVER, or loopback."),
    ("--cell NAME", "By default MOORAGE_CELL, or 'default'."),
    ("--credentials FILE", "For a secured cell; by default MOORAGE_CREDENTIALS."),
    ("--project NAME", "By default MOORAGE_PROJECT, a member's only one, or 'default'."),
    ("--json", "Print only JSON, errors included."),
    ("--help -h", "Display this message and exit."),
    ("--version", "Display application version."),
)


def overview() -> str:
    lines = ["Usage: moorage COMMAND [OPTIONS]", "", PURPOSE]
    for heading, branches in BRANCHES.items():
        lines += ["", heading, *(f"  {name:12}{summary}" for name, _, summary in branches)]
    lines += ["", EVERYWHERE, *(f"  {flag:20}{meaning}" for flag, meaning in _FLAGS)]
    return "\n".join(lines)
