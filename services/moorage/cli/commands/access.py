"""moorage access"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from moorage.access import invitations
from moorage.access.folder import create_folder, open_folder
from moorage.access.reloading import Verdict, announce_revoked_hosts, reload_nodes, try_nodes
from moorage.access.roster import Identity, parse_nodes
from moorage.bus.credentials import Role
from moorage.cli.flags import Repeated
from moorage.cli.invocation import Call, Invocation
from moorage.cli.render.output import note, print_json, print_table, say
from moorage.cli.settings import access_folder, cell_named
from moorage.domain.errors import Failed

app = App(name="access")

Folder = Annotated[
    Path | None,
    Parameter(
        name="--dir", env_var="MOORAGE_ACCESS_DIR", metavar="DIR", help="The cell's secrets."
    ),
]
_CURE = "copy nats/users.conf there, and run `moorage access reload` or send NATS a SIGHUP"


@app.command
def init(
    *,
    nats: Annotated[Repeated, Parameter(metavar="HOST[:PORT]")] = ("127.0.0.1",),
    store: Annotated[str, Parameter(metavar="PATH")] = "/var/lib/nats",
    folder: Folder = None,
    call: Call,
) -> None:
    """Write a cell's certificates, its NATS configuration, and its first identities.

    With --json it prints an array of {"name", "role", "file"}, as `access list` does.

    Parameters
    ----------
    nats
        Where hosts and users reach a NATS node; by default loopback. Give 1, 3 or 5.
    store
        Where NATS keeps the ledger.
    """
    folder = access_folder(folder)
    create_folder(folder, cell_named(call), parse_nodes(list(nats)), store)
    list_identities(folder=folder, call=call)
    if not call.json:
        note("", f"Keep {folder} private, and back it up. NATS's configuration is in its nats/.")


@app.command(name="list")
def list_identities(*, folder: Folder = None, call: Call) -> None:
    """List the identities."""
    with open_folder(access_folder(folder)) as access:
        rows = [
            {"name": each.name, "role": each.role, "file": str(access.file_of(each))}
            for each in access.roster.identities
        ]
    if call.json:
        print_json(rows)
    else:
        print_table(("NAME", "ROLE", "CREDENTIALS"), (list(row.values()) for row in rows))


@app.command
async def add(role: Role, name: str, /, *, folder: Folder = None, call: Call) -> None:
    """Write credentials for a user or a host, and have NATS admit them.

    Other connections are not disturbed, though NATS logs `found in connect proto` for each. With
    --json it prints {"name", "role", "nodes"}, as invite and revoke do.

    Parameters
    ----------
    name
        For an agent, its host's name.
    """
    with open_folder(access_folder(folder)) as access:
        identity = access.add(role, name)
        file = access.file_of(identity)
        await reload_nodes(access)
        verdicts = await try_nodes(access, identity)
    _report(identity, f"{role} {name} is added, as {file}", verdicts, call, file=str(file))


@app.command
async def invite(
    host: str,
    /,
    *,
    address: Annotated[str | None, Parameter(metavar="NAME|IP")] = None,
    folder: Folder = None,
    call: Call,
) -> None:
    """Write the file with which a host joins, and print its path. It is safe to repeat.

    The file has the agent's credentials, and a certificate for libvirt that is valid for the host's
    name and --address. A repeat keeps both keys. For a host whose libvirt you secure yourself, use
    `access add agent`.

    Parameters
    ----------
    host
        What the cell will call it.
    address
        Where other hosts reach it, if not by that name.
    """
    with open_folder(access_folder(folder)) as access:
        identity = invitations.invite(access, host, address)
        file = access.invitation_of(host)
        await reload_nodes(access)
        verdicts = await try_nodes(access, identity)
    _report(identity, str(file), verdicts, call, file=str(file))
    if not call.json:
        note(f"It holds {host}'s keys. Copy it there, and give it to deploy/join.")


@app.command
async def revoke(
    name: str, /, *, role: Role | None = None, folder: Folder = None, call: Call
) -> None:
    """End an identity's access, and its connections.

    It fails while any NATS node still admits the identity, and may be repeated to check. A revoked
    agent exits, and its guests keep running. The name can be added again, and the old certificate
    stays worthless.

    Parameters
    ----------
    role
        Needed only if a host and a user have the same name.
    """
    with open_folder(access_folder(folder)) as access:
        identity = access.find(name, role)
        access.revoke(identity)
        await reload_nodes(access)
        verdicts = await try_nodes(access, identity)
        if identity.role == "agent":
            await announce_revoked_hosts(access)
    if lagging := [node for node, verdict in verdicts.items() if verdict == "admits"]:
        nodes = " and ".join(lagging)
        raise Failed(f"{name} is revoked here, but is still admitted by {nodes}; {_CURE}")
    _report(identity, f"{identity.role} {name} is revoked", verdicts, call)


@app.command
async def reload(*, folder: Folder = None, call: Call) -> None:
    """Write the permissions anew, as after an upgrade, and have NATS read them."""
    with open_folder(access_folder(folder)) as access:
        access.rewrite()
        reloaded = await reload_nodes(access)
        await announce_revoked_hosts(access)
    if missed := [node.name for node in access.roster.nodes if node.name not in reloaded]:
        raise Failed(f"{' and '.join(missed)} did not reload; if it is running, send it SIGHUP")
    if call.json:
        print_json({"reloaded": reloaded})
    else:
        say(f"reloaded {', '.join(reloaded)}")


def _report(
    identity: Identity, done: str, verdicts: Mapping[str, Verdict], call: Invocation, **more: str
) -> None:
    if call.json:
        print_json({"name": identity.name, "role": identity.role, "nodes": verdicts, **more})
        return
    say(done)
    for node, verdict in verdicts.items():
        if verdict == "unreachable":
            note(f"{node} cannot be reached; it needs the new nats/users.conf before it serves")
        elif verdict == "refuses" and more:
            note(f"{node} does not admit it yet; {_CURE}")
