"""The folder that holds a cell's secrets. Everything in it is private to its owner.

authority.pem, roster.json                stay here
libvirt-authority.pem                     stays here
invitations/HOST.json                     goes to that host
nats/                                     goes to each NATS node
credentials/ROLE-NAME.pem                 goes to its holder
"""

import contextlib
import fcntl
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from moorage.access.certificates import Authority, new_authority
from moorage.access.nats_config import USERS_FILE, node_config, users_config
from moorage.access.roster import FORMAT, Identity, Node, Roster
from moorage.bus.credentials import Credentials, Role, read_credentials
from moorage.domain.errors import Conflict, Invalid, NotFound, is_text, quoted, suggestion
from moorage.domain.names import require_name
from moorage.runtime.syncing import sync

_FIRST: tuple[tuple[Role, str], ...] = (
    ("service", "services"),
    ("gateway", "gateway"),
    ("operator", "admin"),
)
_USERS = ("operator", "viewer", "member")


class AccessFolder:
    def __init__(self, path: Path, roster: Roster, authority: Authority) -> None:
        self.path = path
        self.roster = roster
        self._authority = authority

    def file_of(self, identity: Identity) -> Path:
        return self.path / "credentials" / f"{identity.role}-{identity.name}.pem"

    @property
    def invitations(self) -> Path:
        return self.path / "invitations"

    def invitation_of(self, host: str) -> Path:
        return self.invitations / f"{host}.json"

    def find(self, name: str, role: Role | None) -> Identity:
        identities = self.roster.identities
        current, revoked = (
            [each for each in among if each.name == name and role in (None, each.role)]
            for among in (identities, self.roster.revoked)
        )
        found = current or revoked[-1:]
        if not found:
            cure = suggestion(name, (each.name for each in identities if each.name != name))
            raise NotFound(f"there is no {role or 'identity'} {quoted(name)}{cure}")
        if len(found) > 1:
            raise Conflict(
                f"{name} is both {' and '.join(each.role for each in found)}; add --role"
            )
        return found[0]

    def add(self, role: Role, name: str) -> Identity:
        require_name(name, "the name")
        for other in self.roster.identities:
            # Records name a user without the role, so one name is one user.
            if other.name == name and (other.role == role or {other.role, role} <= set(_USERS)):
                raise Conflict(f"there is already the {other.role} {name}; revoke that first")
        identity = Identity(role, name, serial=f"s{secrets.token_hex(8)}")
        write_private(self.file_of(identity), self.credentials_of(identity))
        self._keep((*self.roster.identities, identity))
        return identity

    def revoke(self, identity: Identity) -> None:
        if identity in self.roster.identities:
            self.roster = replace(self.roster, revoked=(*self.roster.revoked, identity))
            self._keep(tuple(each for each in self.roster.identities if each != identity))
            self.file_of(identity).unlink(missing_ok=True)
            if identity.role == "agent":
                self.invitation_of(identity.name).unlink(missing_ok=True)

    def credentials_of(self, identity: Identity) -> str:
        role, name, login = identity.role, identity.name, identity.login
        return (
            "Credentials for Moorage. Whoever has this file is its holder: keep it private.\n"
            f"cell: {self.roster.cell}\nrole: {role}\nname: {name}\nserver: {self.roster.server}\n"
            f"{self._authority.for_client(name, login)}{self._authority.certificate}"
        )

    def impersonate(self, identity: Identity) -> Credentials:
        """Credentials that NATS takes for the identity's own, wherever those are by now."""
        with tempfile.TemporaryDirectory(dir=self.path) as name:
            write_private(file := Path(name, "trial"), self.credentials_of(identity))
            return read_credentials(file)

    def rewrite(self) -> None:
        self._keep(self.roster.identities)

    def _keep(self, identities: tuple[Identity, ...]) -> None:
        # NATS's file comes first: a crash in between must not leave a revoked login in force.
        self.roster = replace(self.roster, identities=identities)
        write_private(self.path / "nats" / USERS_FILE, users_config(self.roster))
        text = msgspec.json.format(msgspec.json.encode(self.roster)).decode()
        write_private(self.path / "roster.json", f"{text}\n")

    def _fill(self, store: str) -> None:
        nats = self.path / "nats"
        write_private(nats / "ca.pem", self._authority.certificate)
        for node in self.roster.nodes:
            write_private(
                nats / f"{node.name}.pem", self._authority.for_peer(node.name, [node.host])
            )
            write_private(nats / f"{node.name}.conf", node_config(self.roster, node, store))
        for role, name in _FIRST:
            self.add(role, name)


def create_folder(path: Path, cell: str, nodes: tuple[Node, ...], store: str) -> None:
    """It appears whole or not at all, and never in the place of another."""
    require_name(cell, "cell")
    if not (store.startswith("/") and is_text(store)):
        raise Invalid(f"the store must be an absolute path, not {quoted(store)}")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise Conflict(f"{path} is not an empty folder; new keys would lock the cell's hosts out")
    path.parent.mkdir(parents=True, exist_ok=True)
    roster = Roster(cell=cell, nodes=nodes, route_password=secrets.token_hex(24))
    # Inside it if it exists, since it may be a mount point or the working directory.
    path.mkdir(exist_ok=True)
    path.chmod(0o700)
    with tempfile.TemporaryDirectory(dir=path) as name:
        draft, pem = _inherit(Path(name)), new_authority(f"Moorage {cell}")
        write_private(draft / "authority.pem", pem)
        AccessFolder(draft, roster, Authority(pem))._fill(store.rstrip("/"))
        for entry in sorted(draft.iterdir(), key=lambda each: each.name == "roster.json"):
            entry.rename(path / entry.name)
    sync(path)


@contextlib.contextmanager
def open_folder(path: Path) -> Iterator[AccessFolder]:
    """Two commands at once would each lose the other's change, so this locks it."""
    if not (path / "roster.json").exists():
        raise NotFound(
            f"{path} is no access folder; name one with --dir, or run `moorage access init`"
        )
    with (path / "authority.pem").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            roster = msgspec.json.decode((path / "roster.json").read_bytes(), type=Roster)
            authority = Authority(file.read())
        except (msgspec.DecodeError, ValueError) as error:
            raise Invalid(f"the roster or the authority in {path} is damaged: {error}") from error
        if roster.format > FORMAT:
            raise Invalid(f"the roster in {path} has format {roster.format}; upgrade Moorage")
        yield AccessFolder(path, roster, authority)


def write_private(path: Path, text: str) -> None:
    if not path.parent.exists():
        path.parent.mkdir(mode=0o700)
        sync(_inherit(path.parent).parent)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
    _inherit(Path(draft.name)).replace(path)
    sync(path.parent)


def _inherit(path: Path) -> Path:
    """What root writes goes to the folder's owner, or a NATS run by that user could not read it."""
    if os.geteuid() == 0:
        folder = path.parent.stat()
        os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)
    return path
