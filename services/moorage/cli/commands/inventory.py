"""moorage inventory"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from moorage.cli.flags import Switch, Timeout
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_json
from moorage.cli.session import asking
from moorage.cli.settings import project_named
from moorage.client import InstanceView, Invalid

_ANSIBLES_OWN = ("localhost", "all", "ungrouped")
"""An instance of such a name would be given the tasks that are meant for the operator's machine."""


async def inventory(
    *,
    list_all: Annotated[Switch, Parameter(name="--list")] = False,
    host: Annotated[str | None, Parameter(metavar="NAME")] = None,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Print instances for Ansible: those of every project that you may see, or of --project.

    A host has the instance's name, or NAME.PROJECT if that name is ambiguous or one of Ansible's
    own. The groups are project_NAME, state_STATE and label_KEY_VALUE, with _ for anything but a
    letter or a digit. Every project chooses its own labels, so name the project too.

    The variables are ansible_host, and moorage_name, _id, _project, _state, _owner, _host, _os,
    _addresses, _gpus and _labels. Ansible leaves a label that looks like a template as text.

    Parameters
    ----------
    list_all
        Print every instance that has an address, in groups by project, label and state.
    host
        Print only the variables of this one.
    """
    if list_all == (host is not None):
        raise Invalid("give either --list or --host NAME, as Ansible does")
    async with asking(call, timeout) as client:
        instances = await client.instances(all_projects=project_named(call) is None)
    hosts = _by_ansible_name(instances)
    if host is not None:
        print_json(_variables(hosts[host]) if host in hosts else {})
        return
    groups: dict[str, list[str]] = defaultdict(list)
    for name, instance in hosts.items():
        for group in _groups(instance):
            groups[group].append(name)
    print_json(
        {group: {"hosts": names} for group, names in sorted(groups.items())}
        | {"_meta": {"hostvars": {name: _variables(each) for name, each in hosts.items()}}}
    )


def _by_ansible_name(instances: Sequence[InstanceView]) -> dict[str, InstanceView]:
    """Ansible would look the name of one without an address up in DNS, and reach a stranger."""
    times = Counter([*_ANSIBLES_OWN, *(each.name for each in instances)])
    return {
        each.name if times[each.name] == 1 else f"{each.name}.{each.project}": each
        for each in instances
        if _addresses(each) and each.state != "deleting"
    }


def _addresses(instance: InstanceView) -> list[str]:
    return [address for nic in instance.nics for address in nic.addresses]


def _groups(instance: InstanceView) -> set[str]:
    names = [
        f"project_{instance.project}",
        f"state_{instance.state}",
        *(f"label_{key}_{value}" for key, value in instance.labels.items()),
    ]
    return {re.sub(r"\W", "_", name) for name in names}


def _variables(instance: InstanceView) -> dict[str, object]:
    return {
        "ansible_host": _addresses(instance)[0],
        "moorage_name": instance.name,
        "moorage_id": instance.id,
        "moorage_project": instance.project,
        "moorage_state": instance.state,
        "moorage_owner": instance.owner,
        "moorage_host": instance.host,
        "moorage_os": instance.os,
        "moorage_addresses": _addresses(instance),
        "moorage_gpus": [_as_text(gpu.profile) for gpu in instance.gpus],
        "moorage_labels": {key: _as_text(value) for key, value in instance.labels.items()},
    }


def _as_text(value: str) -> object:
    """Ansible takes an inventory's strings for templates, which can run commands on its machine.
    Each mark of a template has a brace, but for a first line that redefines the marks."""
    return {"__ansible_unsafe": value} if "{" in value or value.startswith("#jinja2") else value
