"""NVML on a real host, with a process for each card.

The library has locks of its own, so in one process a call that hangs on one card could hold up the
others. A crash in it would also end the agent.
"""

import contextlib
import math
import pickle
import select
import subprocess
import sys
from collections.abc import Iterator
from time import monotonic
from typing import Any, cast

from moorage.agent.errors import HostError
from moorage.agent.gpus.nvidia.nvml import CardBroken, CardFacts, VgpuLoad
from moorage.domain.ids import CardId

_PROGRAM = (sys.executable, "-P", "-m", "moorage.agent.gpus.nvidia.binding")
_READS = ("describe", "watch", "loads")
_READ_LIMIT_S = 15.0
"""Shorter than a card's driver is waited for, so that its guests can still start. A change has no
limit, since it might take effect after its process was killed."""
_REST_S = 600.0
_HUNG = "a call to NVML had no result"


class NvmlProcesses:
    def __init__(self) -> None:
        self._of_card: dict[CardId, subprocess.Popen[bytes]] = {}
        self._hung_at: dict[CardId, float] = {}

    def describe(self, card: CardId) -> CardFacts | None:
        return cast(CardFacts | None, self._ask(card, "describe"))

    def enable_mig(self, card: CardId) -> None:
        self._ask(card, "enable_mig")

    def mix_sizes(self, card: CardId) -> None:
        self._ask(card, "mix_sizes")

    def create_partition(self, card: CardId, profile: int, start: int) -> None:
        self._ask(card, "create_partition", profile, start)

    def destroy_partition(self, card: CardId, id: int) -> None:
        self._ask(card, "destroy_partition", id)

    def watch(self, card: CardId, is_on: bool) -> frozenset[int]:
        return cast(frozenset[int], self._ask(card, "watch", is_on))

    def loads(self, card: CardId) -> list[VgpuLoad]:
        return cast(list[VgpuLoad], self._ask(card, "loads"))

    def kill(self) -> None:
        """It does not wait, since a process that hangs in the driver does not end."""
        for process in list(self._of_card.values()):
            process.kill()

    def _ask(self, card: CardId, method: str, *arguments: object) -> Any:
        if monotonic() - self._hung_at.get(card, -math.inf) < _REST_S:
            raise CardBroken(_HUNG)
        if card not in self._of_card:
            pipe = subprocess.PIPE
            self._of_card[card] = subprocess.Popen(
                (*_PROGRAM, card), stdin=pipe, stdout=pipe, start_new_session=True
            )
        process = self._of_card[card]
        assert process.stdin and process.stdout, "both are pipes"
        try:
            pickle.dump((method, arguments), process.stdin)
            process.stdin.flush()
            limit_s = _READ_LIMIT_S if method in _READS else None
            if not select.select([process.stdout], [], [], limit_s)[0]:
                self._hung_at[card] = monotonic()
                self._of_card.pop(card).kill()
                raise CardBroken(_HUNG)
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            with contextlib.suppress(OSError), self._of_card.pop(card):
                process.kill()
            raise HostError("the process that asks NVML has died; read the agent's log") from error
        if isinstance(answer, HostError):
            raise answer
        return answer


@contextlib.contextmanager
def real_nvml() -> Iterator[NvmlProcesses]:
    processes = NvmlProcesses()
    try:
        yield processes
    finally:
        processes.kill()
