"""What an operator may tell an agent about its cards. A host with vGPUs needs none of it."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import force_setattr

from moorage.config.documents import Mistake
from moorage.domain.cards import CardModel, Profile, Sharing, profile_key, require_starts
from moorage.domain.errors import Invalid, is_text, quoted
from moorage.domain.limits import MAX_GPUS

MAX_AMOUNT = 10**12

_MAX_LABEL_CHARS = 64
_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[01][0-9a-f]\.[0-7])")
_IDENTITY = re.compile(r"[0-9a-f]{4}:[0-9a-f]{4}")


class _Entry(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class ProfileEntry(_Entry, frozen=True):
    size: int
    max: int | None = None
    type_id: str | None = None
    family: str | None = None
    starts: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require_amount(self.size, "size")
        require_amount(self.max, "max")


class CardEntry(_Entry, frozen=True):
    profiles: dict[str, ProfileEntry]
    sharing: Sharing = "equal-size"
    capacity: int | None = None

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
    model: str | None = None
    """Its profile's name, for a card that the catalogue does not know."""
    id: str | None = None
    """The vendor and device that must be there. By default, those that were there at first."""
    companions: tuple[str, ...] = ()
    """Devices in other slots that share its IOMMU group, and that the host can do without."""
    host_display: bool = False
    """Pass it through although the host booted on it."""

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
    """Additions to the catalogue."""
    cards: dict[str, str] = {}
    """The name in `models` of each card that is to be taken for that, whatever it tells."""
    passthrough: tuple[WholeCard, ...] = ()
    managed_mig: tuple[str, ...] = ()
    mixed_sizes: tuple[str, ...] = ()
    """These two hand cards over, for the agent to put in that mode."""
    exclude_cards: tuple[str, ...] = ()
    exclude_profiles: tuple[str, ...] = ()
    """Names or type ids, which may have a shell's wildcards."""
    max_per_instance: int | None = None
    enable_functions: tuple[str, ...] = ("/usr/lib/nvidia/sriov-manage", "-e")
    """A command, to which a card's address is added. If empty, someone else enables them."""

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
