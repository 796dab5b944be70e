"""The end of `moorage plan`: how much fitted, what was stranded, and which resource ran out."""

from collections import Counter

from msgspec.structs import replace

from moorage.cli.render.output import print_fields
from moorage.domain.errors import MoorageError, NoCapacity, Undecided
from moorage.domain.instances import Shape
from moorage.domain.sizes import show_mib
from moorage.messages.commands import CreateInstances
from moorage.messages.replies import Batch
from moorage.planning.explain.refusal import ran_out
from moorage.planning.gpus.stranding import gpu_use, total
from moorage.scheduler.decisions.create import shape_of
from moorage.simulation.offline import OfflineCell

_CAUSES = {
    "fragments": "in pieces that no request fits",
    "cpu": "on hosts out of CPUs",
    "memory": "on hosts out of memory",
    "health": "unhealthy",
}


class Summary:
    def __init__(self, planner: OfflineCell) -> None:
        self._planner = planner
        self._requests: Counter[str] = Counter()
        self._shapes: set[Shape] = set()
        self._asked = 0
        self._refused: set[Shape] = set()
        self._refusals: Counter[str] = Counter()
        self._first_refusal: dict[str, int] = {}

    def add(
        self, line: int, command: CreateInstances | None, outcome: Batch | MoorageError
    ) -> None:
        if command is None or not isinstance(outcome, Batch | NoCapacity | Undecided):
            self._requests["invalid"] += 1
            return
        if command.dry_run:
            return
        self._asked += len(command.names)
        self._requests["placed" if isinstance(outcome, Batch) else "refused"] += 1
        self._shapes.add(shape := shape_of(self._planner.cell, command))
        is_short = isinstance(outcome, Batch) and len(outcome.instances) < len(command.names)
        if isinstance(refusal := self._one_more(command) if is_short else outcome, NoCapacity):
            resource = ran_out(refusal) or "hosts that qualify"
            self._refusals[resource] += 1
            self._first_refusal.setdefault(resource, line)
            self._refused.add(shape)

    def _one_more(self, command: CreateInstances) -> Batch | MoorageError:
        """Why a batch was placed only in part."""
        name = command.names[-1]
        one = replace(command, name=name, count=None, min_count=None, first=None, request_id=None)
        try:
            return self._planner.create(replace(one, dry_run=True))
        except MoorageError as error:
            return error

    def print(self) -> None:
        hosts, kinds = self._planner.hosts(), ("placed", "refused", "invalid")
        placed = f"{sum(host.instances for host in hosts):,} of {self._asked:,}"
        in_use = sum(host.instances > 0 for host in hosts)
        vcpus = sum(host.vcpus for host in hosts)
        used_vcpus = vcpus - sum(host.free_vcpus for host in hosts)
        mib = sum(host.memory_mib for host in hosts)
        used_mib = mib - sum(host.free_memory_mib for host in hosts)
        print_fields(
            {
                "requests": ", ".join(f"{self._requests[kind]:,} {kind}" for kind in kinds),
                "instances": f"{placed}, on {in_use:,} of {len(hosts):,} hosts",
                "vCPUs": f"{used_vcpus / max(vcpus, 1):.1%} of {vcpus:,}",
                "memory": f"{used_mib / max(mib, 1):.1%} of {show_mib(mib)}",
                **self._gpus(),
                "ran out": "; ".join(
                    f"{resource}, for {count:,} request{'s' * (count > 1)} "
                    f"from line {self._first_refusal[resource]}"
                    for resource, count in self._refusals.most_common()
                )
                or "nothing",
            }
        )

    def _gpus(self) -> dict[str, str]:
        cell = self._planner.cell
        rooms = [cell.rooms[host.name] for host in cell.hosts.values()]
        if not (uses := [use for room in rooms for use in gpu_use(room, self._shapes)]):
            return {}
        cards, allocated, stranded, _ = total(uses)
        causes = ", ".join(
            f"{part / cards:.1%} {words}"
            for cause, words in _CAUSES.items()
            if (part := total(use for use in uses if use.cause == cause).stranded)
        )
        useless = total(use for room in rooms for use in gpu_use(room, self._refused)).stranded
        words = f"{stranded / cards:.1%} of the GPU: {causes}" if causes else "nothing"
        if useless > stranded:
            words += f"; {useless / cards:.1%} is free, but of no use to the refused requests"
        return {
            "GPUs": f"{allocated / cards:.1%} of {cards:,} card{'s' * (cards > 1)}",
            "stranded": words,
        }
