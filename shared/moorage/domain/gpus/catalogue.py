"""The cards that are known without asking a driver: for fleet files, and for hosts without NVML.

Names, sizes and maxima are from the tables of types in NVIDIA's vGPU and AI Enterprise guides, and
the starts of partitions from its MIG User Guide. A type has an id only where a source showed one.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.gpus.cards import CardModel, Profile
from moorage.domain.gpus.positions import Run

# Ampere and Ada boards have 32 virtual functions, and each holds one vGPU.
_FUNCTIONS = 32

_NVIDIA_PROFILE = re.compile(r"(.+?)(?:-([1-8]))?-([0-9]{1,4})([A-Z])([A-Z0-9]*)")


class ProfileName(Struct, frozen=True):
    """The parts of one of NVIDIA's names, such as T4-4Q or A100-1-5CME."""

    board: str
    slices: int
    """Of its MIG partition; 0 if it is time-sliced."""
    gib: int
    series: str
    extra: str


def parse_profile(profile: str) -> ProfileName | None:
    named = _NVIDIA_PROFILE.fullmatch(profile)
    if named is None:
        return None
    board, slices, gib, series, extra = named.groups()
    return ProfileName(board, int(slices or 0), int(gib), series, extra)


def family_of(profile: str) -> str | None:
    """The board and series in the name of one of NVIDIA's profiles: T4-4Q is of the family T4 Q."""
    named = parse_profile(profile)
    return f"{named.board} {named.series}" if named else None


def whole_card(name: str) -> CardModel:
    """A card that is passed through. Its one profile is its own name."""
    return CardModel(name, "equal-size", 1, (Profile(name, 1, 1),))


def gpu_attributes(models: Iterable[CardModel], driver_version: str) -> dict[str, str]:
    """What constraints see of a host's cards."""
    found = {
        "gpu.models": ",".join(sorted({model.name for model in models})),
        "gpu.driver.version": driver_version,
    }
    return {name: value for name, value in found.items() if value}


_Series = tuple[str, int | None, tuple[int, ...]]
"""Its letter, the id of its first type, and its sizes in GiB."""


def _profiles(board: str, series: _Series) -> Iterator[Profile]:
    """NVIDIA numbers the types of a series consecutively, by rising size."""
    letter, first_type, sizes_gib = series
    for offset, gib in enumerate(sizes_gib):
        name, type_id = f"{board}-{gib}{letter}", first_type and f"nvidia-{first_type + offset}"
        yield Profile(name, gib * 1024, type_id=type_id or None, family=family_of(name))


def _board(name: str, gib: int, *series: _Series, fewer: Mapping[int, int] = {}) -> CardModel:
    """`fewer` has the maximum of each size of which the board takes less than its memory would."""
    profiles = tuple(
        replace(each, max=fewer.get(each.size >> 10, min(gib * 1024 // each.size, _FUNCTIONS)))
        for one in series
        for each in _profiles(name, one)
    )
    most = max(each.max or 0 for each in profiles)
    return CardModel(name, "equal-size", gib * 1024, profiles, max_vgpus=most)


def _graphics(name: str, sizes: tuple[int, ...], *first_types: int) -> CardModel:
    """A board with the usual series. `first_types` are those of Q, C, A and B."""
    q, c, a, b = first_types or (None,) * 4
    compute = tuple(gib for gib in sizes if gib >= 4)
    return _board(
        name, sizes[-1], ("Q", q, sizes), ("C", c, compute), ("A", a, sizes), ("B", b, (1, 2))
    )


_OF_16 = (1, 2, 4, 8, 16)
_OF_24 = (1, 2, 3, 4, 6, 8, 12, 24)
_OF_48 = (1, 2, 3, 4, 6, 8, 12, 16, 24, 48)
_RTX_PRO_6000 = "RTX Pro 6000 Blackwell DC"

BUILT_IN_CARDS = {
    model.name: model
    for model in (
        _board(
            "T4",
            16,
            ("Q", 230, _OF_16),
            ("C", 319, _OF_16[2:]),
            ("A", 225, _OF_16),
            ("B", 222, (1, 2)),
            ("B4", 252, (1,)),
            ("B4", 224, (2,)),
        ),
        _graphics("A2", _OF_16, 744, 754, 749, 742),
        _graphics("A10", _OF_24, 590, 610, 598, 588),
        _graphics("A16", _OF_16),
        _graphics("A40", _OF_48, 557, 581, 567, 555),
        _graphics("L4", _OF_24),
        _graphics("L20", _OF_48),
        _graphics("L40", _OF_48),
        _board(
            "L40S",
            48,
            ("Q", 1147, _OF_48),
            ("C", None, _OF_48[3:]),
            ("A", 1157, _OF_48),
            ("B", 1145, (1, 2)),
            ("B", 2164, (3,)),
        ),
        _board("A30", 24, ("C", None, _OF_24[3:])),
        _board("A100", 40, ("C", None, (4, 5)), ("C", 470, (8, 10, 20, 40))),
        _board("A100D", 80, ("C", None, (4, 8, 10, 16, 20, 40, 80))),
        _board("H100", 80, ("C", None, (4, 5, 8, 10, 16, 20, 40, 80))),
        _board("H200", 141, ("C", None, (4, 7, 8, 14, 17, 28, 35, 70, 141)), fewer={8: 16}),
        _board(_RTX_PRO_6000, 96, ("Q", None, (3, 4, 6, 8, 12, 16, 24, 32, 48, 96))),
    )
}
"""Time-sliced, with all vGPUs of one size."""

MIG_TYPES = {
    f"nvidia-{number}": f"A100-{shape}C"
    for number, shape in enumerate(("1-5", "2-10", "3-20", "4-20", "7-40"), 474)
}
"""The names of MIG-backed types, for a card that is too full to list them."""


def _partitioned(board: str, runs: Mapping[str, Run]) -> CardModel:
    """A card takes only one partition with the media engines, whose type ends in ME."""
    ids = {name: id for id, name in MIG_TYPES.items()}
    profiles = []
    for shape, (size, starts) in runs.items():
        name, most = f"{board}-{shape}", 1 if shape.endswith("ME") else None
        profiles.append(Profile(name, size, most, ids.get(name), family_of(name), starts))
    return CardModel(board, "positioned", max(each.size for each in profiles), tuple(profiles))


def _in_sevenths(board: str, eighth: int, quarter: int, half: int, whole: int) -> CardModel:
    """Seven slices of compute, and eight slots of memory. The arguments are in GiB."""
    return _partitioned(
        board,
        {
            f"1-{eighth}C": Run(1, (0, 1, 2, 3, 4, 5, 6)),
            f"1-{eighth}CME": Run(1, (0, 1, 2, 3, 4, 5, 6)),
            f"1-{quarter}C": Run(2, (0, 2, 4, 6)),
            f"2-{quarter}C": Run(2, (0, 2, 4)),
            f"3-{half}C": Run(4, (0, 4)),
            f"4-{half}C": Run(4, (0,)),
            f"7-{whole}C": Run(8, (0,)),
        },
    )


MIG_CARDS = {
    model.name: model
    for model in (
        _partitioned(
            "A30", {"1-6C": Run(1, (0, 1, 2, 3)), "2-12C": Run(2, (0, 2)), "4-24C": Run(4, (0,))}
        ),
        _in_sevenths("A100", 5, 10, 20, 40),
        _in_sevenths("A100D", 10, 20, 40, 80),
        _in_sevenths("H100", 10, 20, 40, 80),
        _in_sevenths("H200", 18, 35, 71, 141),
        _partitioned(
            _RTX_PRO_6000,
            {"1-24Q": Run(3, (0, 3, 6, 9)), "2-48Q": Run(6, (0, 6)), "4-96Q": Run(12, (0,))},
        ),
    )
}
"""The same boards under managed MIG, with the types that take a whole partition."""


def in_mixed_sizes(model: CardModel) -> CardModel:
    """An Ampere or Ada board in mixed-size mode, as `kernel_vgpu_mgr.c` of NVIDIA's open kernel
    modules lays it out. A slot is 1 GiB. The card is halved until it has a part for every two
    vGPUs, which go at that part's ends."""
    capacity, profiles = model.capacity >> 10, []
    for profile in model.profiles:
        size, parts = profile.size >> 10, max(1 << (profile.max or 1).bit_length() >> 2, 1)
        edges = [capacity * part // parts for part in range(parts + 1)]
        starts = {*edges[:-1], *(edge - size for edge in edges[1:])}
        if (capacity, size) == (48, 1):  # Its memory would reach into a neighbour's.
            starts -= {8, 32} if model.name == "A40" else {s for s in starts if s % 6 in (2, 3)}
        profiles.append(replace(profile, size=size, max=None, starts=tuple(sorted(starts))))
    return CardModel(model.name, "positioned", capacity, tuple(profiles))


MIXED_SIZE_CARDS = {
    name: in_mixed_sizes(BUILT_IN_CARDS[name])
    for name in ("A10", "A40", "L4", "L20", "L40", "L40S")
}

PCI_MODELS = {
    "10de:1eb8": "T4",
    "10de:20b0": "A100",
    "10de:20f1": "A100",
    "10de:2235": "A40",
    "10de:2236": "A10",
    "10de:26b5": "L40",
    "10de:26b9": "L40S",
    "10de:27b8": "L4",
}
"""By vendor and device, for cards that are passed through, and have no driver to ask."""
