"""Judging whether a host that died could be fenced. Any supervisor may be the one to do it."""

from collections.abc import Collection, Iterator

from moorage.cli.commands.doctor.findings import Finding, sampled
from moorage.cli.render.output import counted
from moorage.messages.checkups import FenceAgents

_CHECK = "fencing"


def judge_fencing(supervisors: Collection[FenceAgents]) -> list[Finding]:
    if not supervisors:
        return [Finding("unknown", _CHECK, "no supervisor can tell", "cure the errors above first")]
    if not any(each.listed for each in supervisors):
        message = "it is by hand: a dead host's guests wait for `moorage host fence --already-off`"
        return [Finding("ok", _CHECK, message)]
    faults = dict.fromkeys(finding for each in supervisors for finding in _faults(each))
    agents = counted(max(each.listed for each in supervisors), "host")
    return list(faults) or [Finding("ok", _CHECK, f"the fence agent answers for {agents}")]


def _faults(said: FenceAgents) -> Iterator[Finding]:
    where = f"the supervisor on {said.machine}"
    cure = (
        "mend the BMC, and wait five minutes; or mend the fencing file, and restart the supervisor"
    )
    yield from sampled("error", _CHECK, said.failing, f"cannot be fenced by {where}", cure)
    cure = "add each to the fencing file, and restart the supervisor"
    yield from sampled("warning", _CHECK, said.unlisted, f"not in the file of {where}", cure)
    cure = "spell each as `moorage host list` does, unless it has yet to join"
    how = f"in the file of {where}, and not in the cell"
    yield from sampled("warning", _CHECK, said.not_joined, how, cure)
    if said.unchecked:
        message = f"{where} has yet to check {counted(said.unchecked, 'host')}"
        yield Finding("unknown", _CHECK, message, "run this again in a few minutes")
