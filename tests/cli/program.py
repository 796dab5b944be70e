"""Running the real program, as a user's shell would."""

import contextlib
import json
import os
import shlex
import subprocess
import sys


class Program:
    def __init__(self, server, folder):
        self.folder = folder
        # Compiling the same modules again would take most of each command's time.
        dropped = {
            "PYTHONDONTWRITEBYTECODE",
            "MOORAGE_CELL",
            "MOORAGE_CONFIG",
            "MOORAGE_CREDENTIALS",
            "MOORAGE_PROJECT",
        }
        self.env = {name: value for name, value in os.environ.items() if name not in dropped}
        self.env |= {"MOORAGE_SERVER": server, "XDG_CONFIG_HOME": str(folder)}

    @contextlib.contextmanager
    def started(self, command, **streams):
        process = subprocess.Popen(
            [sys.executable, "-m", "moorage.cli", *shlex.split(command)],
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            | streams,
            cwd=self.folder,
            env=self.env,
            text=True,
        )
        with process:
            try:
                yield process
            finally:
                process.terminate()

    def run(self, command, status=0):
        """Returns standard output and standard error."""
        with self.started(command) as process:
            out, err = process.communicate()
        assert "Traceback" not in err
        assert process.returncode == status, out + err
        return out, err

    def text(self, command):
        return self.run(command)[0]

    def json(self, command):
        return json.loads(self.text(f"{command} --json"))

    def error(self, command, status):
        return json.loads(self.run(f"--json {command}", status)[0])["error"]

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path
