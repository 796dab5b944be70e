"""Running another program, with a bound on its time and on its output. No shell is involved."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from moorage.agent.errors import HostError
from moorage.domain.errors import is_text

MAX_OUTPUT_BYTES = 1 << 20

_POLL_S = 0.02
_DYING_S = 5
_EXCERPT_CHARS = 300


class Outcome(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes
    """Only its end, if there was much."""

    @property
    def complaint(self) -> str:
        ending = f"signal {-self.status}" if self.status < 0 else f"exit status {self.status}"
        return excerpt(self.stderr.decode(errors="replace")) or ending


def excerpt(text: str) -> str:
    """The end of a program's words, as one printable line."""
    line = " ".join(text.split())
    line = line if len(line) <= _EXCERPT_CHARS else f"...{line[-_EXCERPT_CHARS:]}"
    return "".join(char if is_text(char) else "?" for char in line)


def run_tool(
    *command: str | Path, limit_s: float, advance: Callable[[], None] | None = None
) -> None:
    """Run one of the host's own programs, which must succeed."""
    outcome = run(command, what=str(command[0]), limit_s=limit_s, advance=advance)
    if outcome.status:
        raise HostError(f"{command[0]} failed: {outcome.complaint}")


def run(
    command: Sequence[str | Path],
    *,
    what: str,
    limit_s: float,
    environment: Mapping[str, str] | None = None,
    advance: Callable[[], None] | None = None,
) -> Outcome:
    """Past either bound, the program is killed with all that it started.

    `advance` is called while it reads or writes. If that raises, it is killed too.
    """
    try:
        process = subprocess.Popen(
            command,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise HostError(f"cannot run {what}: {error.strerror}") from error
    try:
        return _collect(process, what, limit_s, advance)
    finally:
        # Until it is reaped, its id cannot pass to another process group.
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_DYING_S)
        for pipe in filter(None, (process.stdout, process.stderr)):
            pipe.close()


def _collect(
    process: "subprocess.Popen[bytes]",
    what: str,
    limit_s: float,
    advance: Callable[[], None] | None,
) -> Outcome:
    deadline, traffic = time.monotonic() + limit_s, b""
    stdout, stderr = bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        for pipe, output in ((process.stdout, stdout), (process.stderr, stderr)):
            if pipe is not None:
                selector.register(pipe, selectors.EVENT_READ, output)
        while time.monotonic() < deadline:
            # The exit ends the wait, not the pipes: a daemon that serves the volume may hold those.
            status = process.poll()
            for key, _ in selector.select(_POLL_S if status is None else 0):
                if block := os.read(key.fd, MAX_OUTPUT_BYTES):
                    key.data.extend(block)
                else:
                    selector.unregister(key.fileobj)
            del stderr[:-MAX_OUTPUT_BYTES]
            if len(stdout) > MAX_OUTPUT_BYTES:
                raise HostError(f"{what} printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
            if status is not None:
                return Outcome(status, bytes(stdout), bytes(stderr))
            if advance and traffic != (traffic := _traffic(process.pid)):
                advance()
    raise HostError(f"{what} did not finish within {limit_s:g} s, and was killed")


def _traffic(pid: int) -> bytes:
    try:
        return Path(f"/proc/{pid}/io").read_bytes()
    except OSError:
        return b""
