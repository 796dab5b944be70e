"""What an operator may tell an agent about its cards. A host with vGPUs needs none of it."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import force_setattr

from moorage.config.documents import Mistake
from moorage.domain.errors import Invalid, is_text, quoted
from moorage.domain.gpus.cards import CardModel, Profile, Sharing, profile_key, require_starts
from moorage.domain.limits import MAX_GPUS

MAX_AMOUNT = 10**12

_MAX_LABEL_CHARS = 64
_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[01][0-9a-f]\.[0-7])")
_IDENTITY = re.compile(r"[0-9a-f]{4}:[0-9a-f]{4}")


class _Entry(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class ProfileEntry(_Entry, frozen=True):
    size: int
    """What one vGPU takes of the card's capacity."""
    max: int | None = None
    """How many a card takes, if that is fewer than fit by size. An A40 takes only 32 A40-1Q."""
    type_id: str | None = None
    """`nvidia-` and the type's number in an empty card's `nvidia/creatable_vgpu_types`. Without it,
    a card that the agent first meets in use offers fewer profiles, or is skipped."""
    family: str | None = None
    """A guest's vGPUs are all of one family."""
    starts: tuple[int, ...] = ()
    """On a positioned card, the slots at which the profile may begin."""

    def __post_init__(self) -> None:
        require_amount(self.size, "size")
        require_amount(self.max, "max")


class CardEntry(_Entry, frozen=True):
    profiles: dict[str, ProfileEntry]
    """By name."""
    sharing: Sharing = "equal-size"
    capacity: int | None = None
    """In the unit of the sizes; by default the largest `size` times `max`. A positioned card has up
    to 256 slots, and by default as many as its profiles reach."""

    def __post_init__(self) -> None:
        require_amount(self.capacity, "capacity")
        if not self.profiles:
            raise Invalid("profiles is empty; add one, as in {S-4: {size: 4096}}")
        require_labels(self.profiles, "profiles")
        for name, profile in self.profiles.items():
            if self.capacity is not None and profile.size > self.capacity:
                raise Mistake(
                    f"the profile {name} has size {profile.size}, "
                    f"which is more than the card's capacity of {self.capacity}",
                    *("profiles", name),
                )
        type_ids = [each.type_id for each in self.profiles.values() if each.type_id]
        if len(set(type_ids)) < len(type_ids):
            raise Mistake("two profiles have one type_id", "profiles")
        require_starts(self.model(""))

    def model(self, name: str) -> CardModel:
        profiles = tuple(
            Profile(key, each.size, each.max, each.type_id, each.family, tuple(sorted(each.starts)))
            for key, each in self.profiles.items()
        )
        ends = (p.starts[-1] + p.size if p.starts else p.size * (p.max or 1) for p in profiles)
        return CardModel(name, self.sharing, self.capacity or max(ends), profiles)


class WholeCard(_Entry, frozen=True):
    address: str
    """The card's PCI address."""
    model: str | None = None
    """The name of its profile. T4, A10, A40, A100, L4, L40 and L40S are recognised; any other card
    is named like 1002-740f by default."""
    id: str | None = None
    """The vendor and device that must be there, as in 10de:2235. By default those that were first
    seen there, which must be a GPU or an accelerator."""
    companions: tuple[str, ...] = ()
    """Devices in other slots that share its IOMMU group, and that the host can do without. The card
    is skipped until all are named. None may offer mdevs or have virtual functions. To accept
    another device, run the agent once with the card under `exclude_cards`."""
    host_display: bool = False
    """Pass the card through although it is the display that the host booted on."""

    def __post_init__(self) -> None:
        force_setattr(self, "address", _as_in_sysfs(self.address))
        force_setattr(self, "companions", tuple(map(_as_in_sysfs, self.companions)))
        force_setattr(self, "id", self.id and self.id.lower())
        for address in (self.address, *self.companions):
            if not _ADDRESS.fullmatch(address):
                raise Invalid(f"{quoted(address)} is not a PCI address like 0000:3b:00.0")
        if self.id is not None and not _IDENTITY.fullmatch(self.id):
            raise Invalid(f"id must be a vendor and a device like 10de:2235, not {quoted(self.id)}")
        require_labels([] if self.model is None else [self.model], "model")


class GpuSettings(_Entry, frozen=True):
    models: dict[str, CardEntry] = {}
    """Additions to the catalogue, which win over NVML. Under a built-in name the profiles are added
    to that board's, unless the entry has another capacity or other sizes."""
    cards: dict[str, str] = {}
    """By card id, the entry of `models` to take that card for, whatever its driver says."""
    passthrough: tuple[WholeCard, ...] = ()
    """The cards that guests get whole."""
    managed_mig: tuple[str, ...] = ()
    """Addresses of the cards that the agent partitions on demand: A30, A100, H100, H200 or RTX PRO
    6000."""
    mixed_sizes: tuple[str, ...] = ()
    """Addresses of the cards that the agent puts in mixed-size mode, such as A10 or L40S."""
    exclude_cards: tuple[str, ...] = ()
    """Ids of cards to leave alone. This also forgets a card that is gone for good."""
    exclude_profiles: tuple[str, ...] = ()
    """Names or type ids, with a shell's wildcards. Instances that have one keep it."""
    max_per_instance: int | None = None
    """The most GPUs in one guest, where the driver allows fewer than 16."""
    enable_functions: tuple[str, ...] = ("/usr/lib/nvidia/sriov-manage", "-e")
    """The command that enables a card's virtual functions; the card's address is added. It runs
    when an NVIDIA card of Ampere or later has SR-IOV and no functions, but not for a card that has
    worked without them. An empty list leaves this to you."""

    def __post_init__(self) -> None:
        require_labels(self.models, "models")
        require_amount(self.max_per_instance, "max_per_instance", MAX_GPUS)
        for card, model in self.cards.items():
            if model not in self.models:
                raise Mistake(f"{quoted(model)} is not one of the models", "cards", card)
        force_setattr(self, "cards", {_as_in_sysfs(id): name for id, name in self.cards.items()})
        for key in ("managed_mig", "mixed_sizes", "exclude_cards"):
            force_setattr(self, key, tuple(map(_as_in_sysfs, getattr(self, key))))
        self._require_one_use_each()
        named = [name for each in self.passthrough for name in (each.address, *each.companions)]
        if twice := [address for address in named if named.count(address) > 1]:
            raise Mistake(f"passthrough has {twice[0]} twice; keep one", "passthrough")
        if not all(is_text(word) for word in self.enable_functions):
            raise Mistake("enable_functions has a control character", "enable_functions")

    def _require_one_use_each(self) -> None:
        uses = {each.address: "passthrough" for each in self.passthrough}
        for key, cards in (("managed_mig", self.managed_mig), ("mixed_sizes", self.mixed_sizes)):
            for index, card in enumerate(cards):
                if not _ADDRESS.fullmatch(card):
                    cause = f"{quoted(card)} is not a PCI address like 0000:3b:00.0"
                    raise Mistake(cause, key, index)
                if uses.setdefault(card, key) != key:
                    raise Mistake(f"{card} is under {uses[card]} and {key}; keep one", key, index)
        for card, model in self.cards.items():
            is_handed_over = card in (*self.managed_mig, *self.mixed_sizes)
            if is_handed_over != (self.models[model].sharing == "positioned"):
                raise Mistake(
                    f"{card} is taken for {model}, which must be positioned if, and only if, "
                    "the card is under managed_mig or mixed_sizes",
                    *("cards", card),
                )


def _as_in_sysfs(card: str) -> str:
    """nvidia-smi writes 0000:3b:00.0 as 00000000:3B:00.0. An id that is no address stays."""
    address = _ADDRESS.fullmatch(card.lower())
    return f"{int(address[1], 16):04x}:{address[2]}" if address else card


def require_amount(amount: int | None, field: str, most: int = MAX_AMOUNT) -> None:
    if amount is not None and not 1 <= amount <= most:
        raise Invalid(f"{field} must be from 1 to {most:,}, not {amount}")


def require_labels(names: Iterable[str], field: str) -> None:
    """Check the names of cards, or of a card's profiles."""
    first: dict[str, str] = {}
    for name in names:
        plain = name.isprintable() and name == name.strip() and ":" not in name
        if not (plain and 1 <= len(name) <= _MAX_LABEL_CHARS):
            raise Mistake(
                f"the name {quoted(name)} in {field} must be 1 to {_MAX_LABEL_CHARS} printable "
                "characters, with no colon and no space around them",
                *(field, name),
            )
        other = first.setdefault(profile_key(name), name)
        if other != name:
            raise Mistake(
                f"{other} and {name} in {field} are one name, as case and vendor do not count; "
                "rename one",
                *(field, name),
            )
