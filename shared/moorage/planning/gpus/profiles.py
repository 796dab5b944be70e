"""From the ways in which people write a profile to the one name that a cell knows it by."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from moorage.domain.errors import Invalid, quoted, suggestion
from moorage.domain.gpus.cards import CardModel, Profile, profile_key
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS, MIG_CARDS
from moorage.domain.guests.specs import GpuRequest
from moorage.state.cell import Cell


def resolve_gpus(cell: Cell, gpus: Sequence[GpuRequest]) -> tuple[GpuRequest, ...]:
    """One request for each profile, in the order of first mention."""
    models = frozenset(cell.hosts_with.terms())
    counts: Counter[str] = Counter()
    families: dict[str, str] = {}
    for gpu in gpus:
        profile = _resolve(models, gpu.profile)
        counts[profile.name] += gpu.count
        if profile.family:
            families.setdefault(profile.family, profile.name)
    if len(families) > 1:
        raise Invalid(
            f"the driver does not put {' and '.join(families.values())} in one VM; "
            "choose profiles of one board and one series (the last letter)"
        )
    return tuple(GpuRequest(name, count) for name, count in counts.items())


@lru_cache(maxsize=1024)
def _resolve(models: frozenset[CardModel], text: str) -> Profile:
    """A built-in profile that no host offers is no mistake: the cell just has no room for it."""
    key = profile_key(text)
    present, built_in = (
        _profiles(models),
        _profiles([*BUILT_IN_CARDS.values(), *MIG_CARDS.values()]),
    )
    for profiles in (present, built_in):
        by_name = [each for each in profiles if profile_key(each.name) == key]
        by_type = [each for each in profiles if (each.type_id or "").casefold() == key != ""]
        names = sorted({each.name for each in by_type})
        if not by_name and len(names) > 1:
            raise Invalid(f"type {text} means {' or '.join(names)} here; name the profile")
        if found := by_name or by_type:
            return min(found, key=lambda each: (each.name, each.family or ""))
    offered = sorted({profile.name for profile in present})
    cure = suggestion(key, offered) or suggestion(key, (each.name for each in built_in))
    raise Invalid(
        f"no card offers the GPU profile {quoted(text)}"
        f"{cure or '; `moorage host list` shows those that there are'}"
    )


def _profiles(models: Iterable[CardModel]) -> list[Profile]:
    return [profile for model in models for profile in model.profiles]
