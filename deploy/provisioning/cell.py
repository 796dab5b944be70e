"""A cell's folders and first credentials, on its control machine."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from provisioning.files import write
from provisioning.plan import Change, Plan, Refusal, run
from provisioning.software import MOORAGE


@dataclass(frozen=True)
class Cell:
    folder: Path
    owner: tuple[int, int]
    """The user and group that the containers run as."""
    nodes: Sequence[str]

    @property
    def access(self) -> Path:
        return self.folder / "access"

    @property
    def admin(self) -> Path:
        return self.access / "credentials/operator-admin.pem"

    @property
    def machines(self) -> set[str]:
        return {host for host, _ in map(_host_and_port, self.nodes)}

    def plan(self) -> Plan:
        tokens = self.folder / "gateway/tokens"
        for name in ("access", "ledger", "gateway"):
            if not (path := self.folder / name).exists():
                yield Change(f"make {path}", partial(self._make_folder, path))
        for path in (self.folder / "fencing.yaml", tokens):
            if not path.exists():
                yield Change(f"make {path}, empty", partial(self._make_file, path))
        # A cluster's other machines have NATS's part of the folder, and no roster.
        if (self.access / "nats").exists():
            self._require_same_nodes()
        else:
            nodes = [word for node in self.nodes for word in ("--nats", node)]
            init = partial(run, MOORAGE, "access", "init", "--dir", self.access, *nodes)
            yield Change(f"write the cell's keys and credentials in {self.access}", init)
        if not (tokens.exists() and tokens.stat().st_size):
            add = partial(run, MOORAGE, "serve", "gateway", "add-token", "--tokens", tokens)
            yield Change("print a token for the dashboard", partial(add, "operator", "admin"))

    def settings(self) -> Plan:
        """With them, `moorage` on this machine needs no flag."""
        path = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        path /= "moorage/config.yaml"
        is_first_machine = self.admin.exists() or not (self.access / "nats").exists()
        if is_first_machine and not path.exists():
            keys = {"credentials": self.admin, "access_dir": self.access}
            text = "".join(f"{key}: {json.dumps(str(value))}\n" for key, value in keys.items())
            yield Change(f"write {path}", partial(write, path, text, 0o644))

    def _require_same_nodes(self) -> None:
        if not (roster := self.access / "roster.json").exists():
            return
        held = [(each["host"], each["port"]) for each in json.loads(roster.read_bytes())["nodes"]]
        if held != [_host_and_port(node) for node in self.nodes]:
            raise Refusal(
                f"the cell in {self.folder} is at {' '.join(f'{h}:{p}' for h, p in held)}, "
                "which all its credentials name; give that"
            )

    def _make_folder(self, path: Path) -> None:
        path.mkdir(0o700, parents=True)
        os.chown(path, *self.owner)

    def _make_file(self, path: Path) -> None:
        path.touch(0o600)
        os.chown(path, *self.owner)


def _host_and_port(node: str) -> tuple[str, int]:
    address = node.strip().lower().rpartition("://")[2]
    host, colon, port = address.rpartition(":")
    return (
        (host.strip("[]"), int(port)) if colon and port.isdecimal() else (address.strip("[]"), 4222)
    )
