"""Each guide that a dev cell can run is run, with the commands that stand on its page.

A `sh` block must succeed, unless its first line starts with `# On`: those need real machines. In a
`console` block the command may fail, and must print the lines that follow it; `...` is any text.
"""

import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import textwrap

import pytest

from moorage.devcell.nats_server import find_nats_server
from tests.cli.program import Program
from tests.manual.markdown import ROOT

GUIDES = ROOT / "docs/guides"
NOT_FOR_A_DEV_CELL = {
    "deploy.md",  # tests/real_host runs it.
    "upgrade.md",  # tests/upgrade takes its steps.
    "add-a-command.md",  # It changes the source.
}

_BLOCK = re.compile(r"^( *)```(sh|console)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
# Where a reader would wait for a server in the background to say that it is ready.
_UNTIL_READY = (
    r": >server.log; \1 >server.log 2>&1 &"
    "\nuntil grep -qE '^ready|Server is ready' server.log; do kill -0 $!; sleep 0.05; done"
)


def script_of(page):
    """Also returns a pattern for each file in which the script keeps a command's output."""
    lines, outputs = [], {}
    for _, kind, block in _BLOCK.findall(page.read_text()):
        block = textwrap.dedent(block)
        if kind == "console":
            command, *shown = block.removeprefix("$ ").splitlines()
            file = f"output-{len(outputs)}"
            lines.append(f"{command} >{file} 2>&1 || true")
            outputs[file] = ".*".join(re.escape(line) for line in shown if line != "...")
        elif not block.startswith("# On "):
            lines.append(block)
    if not any("moorage dev" in each for each in lines):
        lines.insert(0, "moorage dev &")
    return re.sub(r"^(.*) &$", _UNTIL_READY, "\n".join(lines), flags=re.MULTILINE), outputs


@pytest.fixture
def shell(tmp_path):
    """Runs a script. Its servers take a free port in place of NATS's usual one."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    program = Program(f"nats://127.0.0.1:{port}", tmp_path)
    nats_server = str(find_nats_server())
    wrappers = {
        "moorage": f'[ "$1" = dev ] && set -- "$@" --port {port}\n'
        f'exec {shlex.quote(sys.executable)} -m moorage.cli "$@"',
        "nats-server": f'exec {shlex.quote(nats_server)} "$@" -p {port}',
    }
    for name, text in wrappers.items():
        program.write(f"bin/{name}", f"#!/bin/sh\n{text}\n").chmod(0o755)
    env = program.env | {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "MOORAGE_NATS_SERVER": nats_server,
        "TMPDIR": str(tmp_path),
    }

    def run(script):
        with (log := tmp_path / "shell.log").open("w") as output:
            process = subprocess.Popen(
                ["bash", "-exc", f"trap 'kill $(jobs -p) || true; wait' EXIT\n{script}"],
                cwd=tmp_path,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            assert process.wait() == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            print(log.read_text())

    return run


@pytest.mark.parametrize("name", sorted({p.name for p in GUIDES.iterdir()} - NOT_FOR_A_DEV_CELL))
def test_a_new_user_follows_it(name, shell, tmp_path):
    script, outputs = script_of(GUIDES / name)

    shell(script)

    for file, shown in outputs.items():
        assert re.search(shown, (tmp_path / file).read_text(), re.DOTALL)
