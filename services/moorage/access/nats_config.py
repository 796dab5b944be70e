"""The NATS configuration of a cell. Its permissions keep each role to its own subjects."""

import json

from moorage.access.roster import Identity, Node, Roster
from moorage.bus.credentials import inbox_of
from moorage.messages.operations import CHECKS, OPERATIONS
from moorage.messages.subjects import Subjects

USERS_FILE = "users.conf"
SYSTEM = Identity("service", "reloader", serial="system")
"""Has the nodes reload. Its certificate is made when it is needed, and never kept."""
STORE_LIMIT = "max_file_store: 100GB"
"""Without one, NATS allows itself 75% of what is free when it starts. What it has stored is not
free, so after a restart it may be over its limit, and take no more records."""

_HEADING = "# Written by `moorage access`"
# What is allowed is listed, so that whatever a later release adds is denied until it is.
_FOR_VIEWERS = [each for each in (*OPERATIONS.values(), *CHECKS.values()) if each.for_viewers]
_FOR_MEMBERS = [each for each in OPERATIONS.values() if each.for_members != "never"]


def node_config(roster: Roster, node: Node, store: str) -> str:
    tls = (
        f'cert_file: "{node.name}.pem", key_file: "{node.name}.pem", ca_file: "ca.pem", timeout: 10'
    )
    folder = _quoted(f"{store}/{node.name}")
    lines = [
        f"{_HEADING}, once. Start NATS 2.10 or later in this folder.",
        f'server_name: "{node.name}"',
        f'listen: "{node.listener(node.port)}"',
        f"jetstream {{ store_dir: {folder}, {STORE_LIMIT}, sync_interval: always }}",
        f"tls {{ {tls}, verify_and_map: true }}",
        f'include "{USERS_FILE}"',
    ]
    if len(roster.nodes) > 1:
        routes = [
            f"nats-route://route:{roster.route_password}@{other.at(other.route_port)}"
            for other in roster.nodes
        ]
        lines += [
            "cluster {",
            f'  name: "moorage-{roster.cell}"',
            f'  listen: "{node.listener(node.route_port)}"',
            "  no_advertise: true",
            f'  authorization {{ user: route, password: "{roster.route_password}", timeout: 10 }}',
            f"  routes: {json.dumps(routes)}",
            f"  tls {{ {tls} }}",
            "}",
        ]
    return "\n".join([*lines, ""])


def users_config(roster: Roster) -> str:
    users = [
        {"user": identity.login, "permissions": _permissions(roster.cell, identity)}
        for identity in roster.identities
    ]
    accounts = {
        "MOORAGE": {"jetstream": "enabled", "users": users},
        "SYS": {"users": [{"user": SYSTEM.login}]},
    }
    return (
        f"{_HEADING}, anew at each change.\n"
        f"accounts: {json.dumps(accounts, indent=2)}\nsystem_account: SYS\n"
    )


def _permissions(cell: str, identity: Identity) -> dict[str, object]:
    name, inbox = identity.name, f"{inbox_of(identity.role, identity.name)}.>"
    own, anyones = Subjects(cell, name), Subjects(cell, "*")
    match identity.role:
        case "service":
            return {"publish": [">"], "subscribe": [">"]}
        case "agent":
            return {
                "publish": [Subjects(cell).of(f"from-host.{name}.*")],
                "subscribe": [Subjects(cell).of(f"to-host.{name}.*"), inbox],
                # Only services can ask it anything.
                "allow_responses": True,
            }
        case "gateway":
            return {"publish": [anyones.of(">")], "subscribe": [inbox]}
        case "operator":
            return {"publish": [own.of(">")], "subscribe": [inbox]}
        case "viewer":
            return {"publish": [own.of(each.verb) for each in _FOR_VIEWERS], "subscribe": [inbox]}
        case "member":
            own = Subjects(cell, name, as_member=True)
            return {"publish": [own.of(each.verb) for each in _FOR_MEMBERS], "subscribe": [inbox]}


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
