"""moorage instance ssh"""

import os
import sys
from typing import Annotated

from cyclopts import Parameter

from moorage.cli.flags import Timeout
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_json
from moorage.cli.session import asking
from moorage.client import Conflict, Failed, InstanceView


async def ssh(
    name: Annotated[str, Parameter(name="[USER@]NAME")],
    /,
    *arguments: Annotated[str, Parameter(name="ARGUMENT")],
    timeout: Timeout = None,
    call: Call,
) -> None:
    """Log in to an instance with ssh, at its first address. With --json, only print the command.

    ssh remembers the guest's key under moorage-ID, so neither a rebuild nor a reused address raises
    a false alarm. New user data changes that id at once, and the key at the next start; if you log
    in between the two, remove the old key as ssh tells you.

    Parameters
    ----------
    name
        Without a user, ssh chooses one.
    arguments
        Options for ssh, and a command to run. Put -- before them.
    """
    user, _, name = name.rpartition("@")
    async with asking(call, timeout) as client:
        instance = await client.instance(name)
    command = [
        "ssh",
        *_options(instance),
        *(["-l", user] if user else []),
        instance.name,
        *arguments,
    ]
    if call.json:
        print_json({"command": command})
        return
    sys.stdout.flush()
    try:
        os.execvp("ssh", command)
    except OSError as error:
        raise Failed(f"cannot run ssh: {error.strerror}; install OpenSSH's client") from error


def _options(instance: InstanceView) -> list[str]:
    """An address passes to other guests, and a guest that is set up anew makes new keys. So ssh is
    told to remember the host's key under the id that cloud-init has for the guest."""
    return [
        "-o",
        f"HostName={_address(instance)}",
        "-o",
        f"HostKeyAlias=moorage-{instance.seed_id or instance.id}",
    ]


def _address(instance: InstanceView) -> str:
    if instance.state not in ("running", "moving", "unknown"):
        raise Conflict(f"{instance.name} is {instance.state}, so nobody can log in to it")
    if not instance.nics:
        raise Conflict(f"{instance.name} is on no network; use `moorage instance console`")
    for nic in instance.nics:
        for address in nic.addresses:
            return address
    raise Conflict(
        f"the address of {instance.name} is not known: its networks have no subnet, and its guest "
        "has reported none\n  wait until it has booted, or install qemu-guest-agent in it"
    )
