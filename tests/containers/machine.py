"""A lab host with podman. Its power cut ends every container, mount and port that it had."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

from tests.lab.hosts import CACHE

HERE = Path(__file__).parent
DEPLOY = HERE.parents[1] / "deploy"
ADDRESS = "192.0.2.1"
USER = "65532"

# Each look is a new process, which takes a core from what is waited for.
_LOOK_EVERY_S = 0.5


def until(condition, every_s=_LOOK_EVERY_S):
    """pytest bounds the wait."""
    while not condition():
        time.sleep(every_s)


class Machine:
    def __init__(self, host, folder):
        self.host = host
        self.folder = folder
        self.cell = folder / "cell"
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/storage"\n'
            'runroot = "/dev/shm/run"\n'
            f'[storage.options]\nadditionalimagestores = ["{CACHE}/containers/images"]\n'
        )
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin",
            "HOME": str(folder),
            "CONTAINERS_CONF": str(HERE / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "DISABLE_HC_SYSTEMD": "true",
            "MOORAGE_NATS_IMAGE": "localhost/nats",
            "MOORAGE_DIR": str(self.cell),
            "MOORAGE_ACCESS_DIR": str(self.cell / "access"),
            "MOORAGE_AGENT_DIR": str(folder / "etc"),
            "MOORAGE_STATE_DIR": str(folder / "state"),
        }
        # crun takes an empty /sys/fs/cgroup for the first kind of cgroups, and is told to use none.
        for private in ("/dev/shm", "/var/lib/containers", "/sys/fs/cgroup"):
            self.run(f"mount -t tmpfs tmpfs {private}")

    def attempt(self, command):
        words = [*self.host.inside(), *shlex.split(command)]
        return subprocess.run(
            words, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )

    def run(self, command):
        done = self.attempt(command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def moorage(self, command):
        return json.loads(self.run(f"moorage {command} --json"))

    def get(self, url):
        """Ask a gateway, from this host's own loopback."""
        headers = {"Authorization": f"Bearer {self._token}"}
        request = f"urllib.request.Request({url!r}, headers={headers})"
        script = f"import urllib.request; print(urllib.request.urlopen({request}).read().decode())"
        return json.loads(self.run(f"python -c {shlex.quote(script)}"))

    def make_cell(self, *ports):
        """The steps of docs/guides/deploy.md, up to the start of the containers."""
        folders = " ".join(str(self.cell / name) for name in ("access", "ledger", "gateway"))
        self.run(f"install -d -o {USER} -g {USER} -m 700 {folders}")
        tokens = self.cell / "gateway/tokens"
        for file in (self.cell / "fencing.yaml", tokens):
            self.run(f"install -o {USER} -m 600 /dev/null {file}")
        self.moorage("access init " + " ".join(f"--nats {ADDRESS}:{port}" for port in ports))
        self._token = self.moorage(f"serve gateway add-token viewer ada --tokens {tokens}")["token"]
        self.env["MOORAGE_CREDENTIALS"] = f"{self.cell}/access/credentials/operator-admin.pem"

    def compose(self, file, command):
        self.run(f"podman-compose --in-pod false --file {DEPLOY / file} {command}")

    def up(self, file):
        self.compose(file, "up --detach")

    def containers(self):
        """What podman knows of each, by its name in the compose file."""
        ids = self.run("podman ps --all --quiet").split()
        found = json.loads(self.run(f"podman inspect {' '.join(ids)}")) if ids else []
        return {each["Config"]["Labels"]["com.docker.compose.service"]: each for each in found}

    def is_healthy(self, container):
        """With no systemd, podman runs a health check only when it is asked to."""
        return self.attempt(f"podman healthcheck run {container['Id']}").returncode == 0

    def wait_for_health(self, stopped=()):
        for container in self.containers().values():
            if container["Config"].get("Healthcheck") and container["Id"] not in stopped:
                until(lambda container=container: self.is_healthy(container))

    def wait_for_host(self, name):
        """Until the cell would place something there, which comes after its agent is healthy."""

        def is_usable():
            host = self.moorage(f"host show {name}")
            return host["state"] == "ready" and not host["problem"]

        until(is_usable)

    def logs(self):
        done = {
            name: self.attempt(f"podman logs {container['Id']}")
            for name, container in self.containers().items()
        }
        return {name: each.stdout + each.stderr for name, each in done.items()}
