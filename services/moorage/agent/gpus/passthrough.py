"""Whole cards. Nothing is made or removed: libvirt takes the devices for as long as a guest runs.

An address outlives the card that it was written down for, so the device is verified every time.
"""

from collections.abc import Collection, Sequence

from moorage.agent.domains import Hostdev, PciDevices
from moorage.agent.errors import HostError
from moorage.agent.gpus.kind import Device, Offer, Reading, Traits
from moorage.agent.gpus.mdev import Mdevs
from moorage.agent.gpus.nvidia.nvml import CardFacts
from moorage.agent.gpus.pci import DEVICES, Pci
from moorage.agent.gpus.settings import WholeCard
from moorage.domain.gpus.cards import profile_key
from moorage.domain.gpus.catalogue import PCI_MODELS, whole_card
from moorage.domain.ids import CardId, VgpuId

_FUNCTIONS_OF_A_PORT = 8


class Passthrough:
    def __init__(self, pci: Pci, mdevs: Mdevs, listed: Sequence[WholeCard]) -> None:
        self._pci = pci
        self._mdevs = mdevs
        self._listed = {each.address: each for each in listed}

    def parents(self) -> list[str]:
        return list(self._listed)

    def card_of(self, parent: str) -> CardId:
        return CardId(parent)

    def read(
        self, card: CardId, parents: Sequence[str], known: Traits | None, facts: CardFacts | None
    ) -> Reading:
        name = self._verified_name(self._listed[card], known)
        if self._pci.functions_enabled(card):
            raise HostError(
                "it has virtual functions, so it cannot be given away whole; "
                f"remove them with `sriov-manage -d {card}`"
            )
        if self._mdevs.held_by(card):
            raise HostError("it has vGPUs, so it cannot be given away whole")
        model, group = whole_card(name), self._group(card)
        for address in group:
            # libvirt would unbind it while holding the lock that every start with a PCI device
            # needs, and the driver makes that wait for as long as any process has the card open.
            if self._pci.driver(address) == "nvidia":
                raise HostError(
                    f"{address} is bound to the nvidia driver, which may never let go of it; "
                    f"stop what uses it, and run `driverctl set-override {address} vfio-pci`"
                )
        unmatched = {
            address: "`companions` names it, but it is no device that goes with the card"
            for address in self._listed[card].companions
            if address not in group
        }
        return Reading(
            offer=Offer(model, {name: model.profiles[0]}, unmatched),
            companions=self._verified_companions(card, group[1:], known),
            group=group,
        )

    def folder_of(self, handle: str) -> str:
        return f"{DEVICES}/{handle}"

    def choose(
        self, id: VgpuId, parents: Sequence[str], type_id: str, taken: Collection[str]
    ) -> str:
        return parents[0]

    def exists(self, device: Device) -> bool:
        return False

    def create(self, device: Device, parents: Sequence[str]) -> Hostdev:
        return PciDevices(self._group(device.handle), managed=True)

    def remove(self, device: Device) -> None:
        """libvirt gave the devices back when the guest stopped."""

    def _verified_name(self, listed: WholeCard, known: Traits | None) -> str:
        identity = self._pci.identity(listed.address)
        if not identity:
            raise HostError("there is no PCI device at that address")
        expected = listed.id or (known.identity if known else identity)
        if identity != expected:
            raise HostError(
                f"the device at that address is {identity}, not {expected}; correct the address "
                f"under passthrough, or give it `id: {identity}` if the card was replaced"
            )
        if not (listed.id or self._pci.is_accelerator(listed.address)):
            raise HostError(
                f"the device at that address, {identity}, is no GPU or accelerator; "
                "give it that `id` under passthrough if it is meant"
            )
        name = PCI_MODELS.get(identity)
        if name and listed.model and not listed.id and profile_key(listed.model) != name.casefold():
            raise HostError(f"the device at that address is {name}, not {listed.model}")
        # A colon would be read as the count in PROFILE:N.
        return listed.model or name or identity.replace(":", "-")

    def _verified_companions(
        self, card: str, others: Sequence[str], known: Traits | None
    ) -> dict[str, str]:
        expected = dict(known.companions) if known else {}
        if known and known.identity != self._pci.identity(card):
            # The file has accepted another card, which brings its own audio device.
            expected = {at: each for at, each in expected.items() if _slot(at) != _slot(card)}
        for address in others:
            if address in self._mdevs.parents() or self._pci.functions_enabled(address):
                raise HostError(
                    f"it shares its IOMMU group with {address}, which offers mdevs or has virtual "
                    "functions that the host would lose; move the card"
                )
            identity = self._pci.identity(address)
            if identity != expected.setdefault(address, identity):
                raise HostError(
                    f"{address} in its IOMMU group is {identity}, not {expected[address]}; if "
                    "that is meant, run the agent once with the card under exclude_cards"
                )
        return expected

    def _group(self, card: str) -> tuple[str, ...]:
        """The card, and then all else that VFIO makes a guest take with it."""
        listed, group = self._listed[card], self._pci.iommu_group(card)
        if card not in group:
            raise HostError("it has no IOMMU group; turn the IOMMU on in the firmware and kernel")
        others = [each for each in group if each != card and not self._pci.is_bridge(each)]
        for address in (card, *others):
            if self._pci.is_host_display(address) and not listed.host_display:
                raise HostError(
                    f"{address} is the host's own display; set `host_display: true` to give it away"
                )
        for address in others:
            if address in self._listed:
                raise HostError(f"it shares its IOMMU group with the card {address}")
            if _slot(address) != _slot(card) and address not in listed.companions:
                raise HostError(
                    f"it shares its IOMMU group with {address}, which the host would lose; "
                    "name that under `companions`, or move the card"
                )
        if len(others) >= _FUNCTIONS_OF_A_PORT:
            raise HostError(f"its IOMMU group has more than {_FUNCTIONS_OF_A_PORT} devices")
        return (card, *others)


def _slot(address: str) -> str:
    return address.rpartition(".")[0]
