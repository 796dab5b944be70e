"""The standard ClusterLabs fence agents, and the file that says which one powers each host off.

The file holds the credentials of every host's BMC. They reach an agent on its standard input, and
never a log or the ledger.
"""

import asyncio
import contextlib
import os
import re
import shutil
import signal
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec import Struct

from moorage.config.documents import read_document
from moorage.domain.errors import Invalid, is_text, quoted
from moorage.domain.names import require_name

_OPTION = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_CAUSE_CHARS = 300
_STATUS_OFF = 2
# With any of these, an agent would report success although the host is on, or on again.
_NOT_FOR_FENCING = ("action", "option", "missing_as_off", "help", "version")
_NO = ("0", "no", "off", "false")


class FenceAgentFailed(Exception):
    """The message has none of the agent's options in it."""


class FenceAgent(Struct, frozen=True, forbid_unknown_fields=True):
    agent: str
    """A ClusterLabs fence agent, from the `fence-agents` package."""
    options: dict[str, str] = {}
    """They reach the agent on standard input, and are masked in what it prints. `fence_ipmilan`
    itself passes the password to `ipmitool` as an argument."""

    @property
    def program(self) -> str | None:
        return shutil.which(self.agent) or shutil.which(self.agent, path="/usr/sbin")


class FencingSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    hosts: dict[str, FenceAgent] = {}
    """By host name. No two hosts may have the same agent and options."""
    automatic: bool = True
    """Fence a suspect host that has an agent, unless it is cordoned."""
    after_s: float = 60
    """How long this supervisor must itself have heard nothing of the host."""
    interval_s: float = 300
    """No automatic attempt begins sooner after the cell's last attempt, failed or not."""
    most_silent: int = 2
    """If more hosts than this are silent, or more than half of all, none is fenced automatically.
    Cordoned and fenced hosts do not count."""
    timeout_s: float = 120
    """How long a fence agent may take."""


def load_fencing(path: Path | None) -> FencingSettings:
    """What would keep a host from being fenced is found now, not when it has died."""
    if path is None:
        return FencingSettings()
    try:
        settings = read_document(path, FencingSettings)
    except Invalid as error:
        # The parser quotes what it stumbled on, and here that may be a password.
        if where := re.match(rf"{re.escape(str(path))}, line \d+", error.message):
            raise Invalid(
                f"{where[0]}: this is not as docs/guides/dead-host.md has it; check the key's "
                "name, and put quotes around a password"
            ) from None
        raise
    for field in ("after_s", "interval_s", "most_silent", "timeout_s"):
        if not 0 < getattr(settings, field) <= 86400:
            raise Invalid(f"{path}: {field} must be more than 0 and at most 86400")
    owners: dict[object, str] = {}
    for name, fence in settings.hosts.items():
        require_name(name, f"{path}: a host's name")
        _require_usable(fence, f"{path}: {name}")
        if (
            other := owners.setdefault((fence.agent, *sorted(fence.options.items())), name)
        ) != name:
            raise Invalid(
                f"{path}: {other} and {name} have the same agent and options, so fencing one would "
                "power off the other; give each its own address or plug"
            )
    return settings


def _require_usable(fence: FenceAgent, where: str) -> None:
    if fence.program is None:
        raise Invalid(
            f"{where}: the fence agent {quoted(fence.agent)} is not a program here; "
            "install the fence-agents package"
        )
    for key, value in fence.options.items():
        if not _OPTION.fullmatch(key) or not is_text(value):
            raise Invalid(f"{where}: each option must be a word, and its value one line")
        if _spelled(key) in _NOT_FOR_FENCING:
            raise Invalid(f"{where}: remove the option {key}, which keeps the host from going off")
    # It would take the last system that the BMC lists. If that is a tray of GPUs, every check
    # passes, and a host that still runs its guests is reported off.
    given = {key.replace("-", "_") for key, value in fence.options.items() if value}
    if Path(fence.agent).name == "fence_redfish" and "systems_uri" not in given:
        raise Invalid(
            f"{where}: give fence_redfish the option systems_uri, such as /redfish/v1/Systems/1, "
            "or it may power off another part of the machine; the BMC lists its systems at "
            "/redfish/v1/Systems"
        )


def _spelled(key: str) -> str:
    return key.lower().replace("-", "_")


async def power_off(fence: FenceAgent, timeout_s: float) -> str:
    """Return nothing once the agent has confirmed that the host is off, and otherwise why not."""
    try:
        async with _answering(fence, timeout_s):
            # An agent also exits with 0 where it has done nothing, so it is asked again.
            await _ask(fence, "off", 0)
            await _ask(fence, "status", _STATUS_OFF)
    except FenceAgentFailed as error:
        return str(error)
    return ""


async def is_on(fence: FenceAgent, timeout_s: float) -> bool:
    """It changes nothing, and raises `FenceAgentFailed`."""
    async with _answering(fence, timeout_s):
        return await _ask(fence, "status", 0, _STATUS_OFF) == 0


@contextlib.asynccontextmanager
async def _answering(fence: FenceAgent, timeout_s: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except TimeoutError:
        raise FenceAgentFailed(f"{fence.agent} gave no answer within {timeout_s:g} s") from None
    except OSError as error:
        raise FenceAgentFailed(f"cannot run {fence.agent}: {error.strerror}") from error


async def _ask(fence: FenceAgent, action: str, *expected: int) -> int | None:
    status, said = await _run(fence, action)
    if status not in expected:
        raise FenceAgentFailed(f"{fence.agent} exited with {status} on action={action}: {said}")
    return status


async def _run(fence: FenceAgent, action: str) -> tuple[int | None, str]:
    options = (
        f"{key}={value}"
        for key, value in fence.options.items()
        # The agents ask only whether this option is there, and would stop verifying TLS.
        if not (_spelled(key) == "ssl_insecure" and value.lower() in _NO)
    )
    lines = [*options, f"action={action}", ""]
    start = asyncio.create_subprocess_exec(
        fence.program or fence.agent,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    # Cancelled in its start, asyncio would spare the agent's children, and wait for them.
    starting = asyncio.create_task(start)
    try:
        process = await asyncio.shield(starting)
        output, _ = await process.communicate("\n".join(lines).encode())
    finally:
        await asyncio.wait([starting])
        if not starting.exception() and (process := starting.result()).returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    said = output.decode(errors="replace")
    # Every value, since a password under a misspelt key is just what an agent echoes.
    for value in sorted(filter(None, fence.options.values()), key=len, reverse=True):
        said = said.replace(value, "***")
    return process.returncode, " ".join(said.split())[-_CAUSE_CHARS:]
