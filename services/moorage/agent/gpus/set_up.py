"""Readying a card after each boot. The order is the driver's: MIG's mode cannot change while the
card has functions, and enabling those clears its partitions and its mixed-size mode."""

import contextlib
from collections.abc import Collection

from moorage.agent.errors import HostError
from moorage.agent.gpus.discovery import DORMANT, MIG, MIXED
from moorage.agent.gpus.finder import Finder, cause_of
from moorage.agent.gpus.memory import GpuMemory
from moorage.agent.gpus.nvidia.nvml import Nvml
from moorage.agent.gpus.nvidia.types import partition_of
from moorage.agent.gpus.settings import GpuSettings
from moorage.agent.ports import RunTool
from moorage.domain.ids import CardId
from moorage.messages.reports import DesiredVgpu

_ENABLING_LIMIT_S = 120.0


class SetUp:
    def __init__(
        self, finder: Finder, settings: GpuSettings, run: RunTool | None, nvml: Nvml | None
    ) -> None:
        self.excuses: dict[CardId, str] = {}
        """Why the last try failed, for each card where it did."""
        self._finder = finder
        self._settings = settings
        self._run = run
        self._nvml = nvml

    def attempt(self, card: CardId, claimed: Collection[DesiredVgpu], memory: GpuMemory) -> None:
        """It blocks. The next discovery tells how it went."""
        try:
            self._take_steps(card, claimed, memory)
            self.excuses.pop(card, None)
        except (OSError, HostError) as error:
            self.excuses[card] = cause_of(error)

    def _take_steps(
        self, card: CardId, claimed: Collection[DesiredVgpu], memory: GpuMemory
    ) -> None:
        finder, nvml = self._finder, self._nvml
        place = finder.locate()[0].get(card)
        if place and finder.examine(card, place, memory).devices:
            return
        if nvml:
            with contextlib.suppress(HostError):
                nvml.watch(card, False)
        mode = self._mode_to_turn_on(card, claimed)
        if nvml and mode == MIG:
            self._enable_mig(nvml, card)
        is_dormant = place is None and finder.why_unused(card, memory) == DORMANT
        if is_dormant and self._run and self._settings.enable_functions:
            self._run((*self._settings.enable_functions, card), _ENABLING_LIMIT_S)
            mode = self._mode_to_turn_on(card, claimed)
        if nvml and mode == MIXED:
            nvml.mix_sizes(card)

    def _mode_to_turn_on(self, card: CardId, claimed: Collection[DesiredVgpu]) -> str:
        """None while the card has a claim from before it was handed over, which might not fit the
        new mode: a stopped guest's, or any guest's after a reboot."""
        mode = self._finder.missing_mode(card, None)
        older = [each.profile for each in claimed if each.start is None]
        if not mode or any(mode == MIXED or not partition_of(profile) for profile in older):
            return ""
        if (facts := self._nvml.describe(card) if self._nvml else None) is None:
            raise HostError(f"its {mode} mode needs NVML, and libnvidia-ml.so.1 is not installed")
        return self._finder.missing_mode(card, facts)

    def _enable_mig(self, nvml: Nvml, card: CardId) -> None:
        # Asked now, the driver would leave the change pending, for whenever the card is reset.
        if self._finder.pci.functions_enabled(card):
            raise HostError(
                "that cannot change while it has virtual functions; "
                f"run `sriov-manage -d {card}`, and the agent does the rest"
            )
        nvml.enable_mig(card)
