"""moorage doctor"""

import os
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from moorage.agent.config import DEFAULT_FILE, load_config
from moorage.agent.gpus.nvidia.processes import real_nvml
from moorage.cli.commands.doctor.cell import check_cell
from moorage.cli.commands.doctor.findings import Finding
from moorage.cli.commands.doctor.host import check_host
from moorage.cli.flags import File, Switch
from moorage.cli.invocation import Call
from moorage.cli.render.output import counted, print_json, print_table, say
from moorage.cli.settings import Settings, access_folder, locate_as_agent, locate_as_user

_UNREACHABLE = 69


async def doctor(
    *,
    host: Switch = False,
    config: File | None = None,
    folder: Annotated[
        Path | None, Parameter(name="--dir", env_var="MOORAGE_ACCESS_DIR", metavar="DIR")
    ] = None,
    call: Call,
) -> int:
    """Check the cell, and this host too if it has an agent's file. It changes nothing.

    It exits with 1 if a finding is an error, and with 69 if NATS or every service is out of reach.
    With --json it prints {"findings": [{"level", "check", "message", "cure"}]}; a level is ok,
    warning, error or unknown.

    A viewer's credentials are enough for the cell. Without the access folder, only one NATS node is
    asked, and its sync setting is unknown. Check a host as root. A check that hangs is an error
    after 20 s. Whether other hosts reach this one's libvirt is not checked.

    Parameters
    ----------
    host
        Check only this host, which needs no cell.
    config
        The agent's file.
    folder
        The cell's access folder, with which NATS tells whether it syncs.
    """
    findings, own, is_unreachable = [], Settings(), False
    if host or config or os.access(DEFAULT_FILE, os.R_OK):
        loaded = load_config(config, name=None)
        own = Settings(loaded.server, loaded.cell, loaded.credentials)
        locate = partial(locate_as_agent, call, own)
        with real_nvml() as nvml:
            findings += await check_host(loaded, locate, Path("/"), nvml)
    if not host:
        if folder is None and os.access((usual := access_folder(None)) / "roster.json", os.R_OK):
            folder = usual
        of_cell, is_unreachable = await check_cell(*locate_as_user(call, own), folder)
        findings += of_cell
    if call.json:
        print_json({"findings": findings})
    else:
        _show(findings)
    return _UNREACHABLE if is_unreachable else int(any(each.level == "error" for each in findings))


def _show(findings: list[Finding]) -> None:
    rows: list[tuple[str, str, str]] = []
    for each in findings:
        rows.append((each.level, each.check, each.message))
        if each.cure:
            rows.append((" ", " ", f"  try: {each.cure}"))
    print_table(("LEVEL", "CHECK", "FINDING"), rows)
    levels = Counter(each.level for each in findings)
    errors, warnings = counted(levels["error"], "error"), counted(levels["warning"], "warning")
    say("", f"{errors}, {warnings}, {levels['unknown']} unknown")
