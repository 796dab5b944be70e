"""The control plane's containers, under Docker or podman."""

import shutil
from dataclasses import dataclass
from functools import partial

from provisioning import units
from provisioning.plan import Change, Plan, Refusal, ask, run


@dataclass(frozen=True)
class Engine:
    program: str
    compose: tuple[str, ...]

    def image(self, name: str) -> Plan:
        """One that exists stays, since a new one is an upgrade."""
        if ask(self.program, "image", "inspect", name).returncode:
            build = (self.program, "build", "--file", "deploy/Containerfile", "--tag", name, ".")
            yield Change(f"build the image {name}", partial(run, *build))

    def running(self, file: str) -> Plan:
        """No container is replaced: `init` from a newer image would raise the ledger's format."""
        if self.program == "podman" and units.has_systemd():
            yield from units.running("podman-restart.service")
        up = (*self.compose, "--file", file, "up", "--detach", "--no-recreate")
        yield Change(f"start what does not run of {file}", partial(run, *up))


def find_engine() -> Engine:
    has_compose = shutil.which("docker") and not ask("docker", "compose", "version").returncode
    if has_compose and not ask("docker", "info").returncode:
        return Engine("docker", ("docker", "compose"))
    if shutil.which("podman") and shutil.which("podman-compose"):
        # Debian 12's, which is 1.0, lacks this flag and cannot run these files.
        compose = ("podman-compose", "--in-pod", "false")
        if not ask(*compose, "version").returncode:
            return Engine("podman", compose)
    raise Refusal(
        "this needs a running Docker with Compose v2, or podman with podman-compose 1.6 or later"
    )
