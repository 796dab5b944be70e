"""The driver's own programs, on a real host."""

from collections.abc import Sequence

from moorage.agent.errors import HostError
from moorage.agent.storage.programs import excerpt, run


def run_tool(command: Sequence[str], limit_s: float) -> str:
    outcome = run(command, what=command[0], limit_s=limit_s)
    output = outcome.stdout.decode(errors="replace")
    if outcome.status:
        # NVIDIA's tools complain on standard output.
        said = excerpt(output) if output.strip() and not outcome.stderr else outcome.complaint
        raise HostError(f"{command[0]} failed: {said}")
    return output
