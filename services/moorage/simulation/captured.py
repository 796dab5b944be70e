"""A fleet of one host, with the cards that a capture shows. What they held is left out."""

from itertools import count
from pathlib import Path

from moorage.agent.gpus.capture import read_capture
from moorage.domain.errors import Invalid
from moorage.domain.gpus.cards import CardModel, profile_key
from moorage.simulation.fleet import Fleet, parse_fleet

_HOST = {"name": "captured", "cpus": 128, "memory_mib": 1 << 20, "storage": [{"name": "local"}]}


def captured_fleet(path: Path) -> Fleet:
    capture = read_capture(path)
    found, names, gpus = capture.discover(), dict[CardModel, str](), []
    for card, model in found.cards:
        traits = found.traits[card.id]
        kind = "sriov-mdev" if traits.kind == "mdev" and not traits.direct else traits.kind
        name = model.name if kind == "passthrough" else _name_of(model, names)
        is_mixed = model.sharing == "positioned" and card.id in capture.settings.mixed_sizes
        gpus.append(
            {"model": name, "kind": kind, "numa_node": card.numa_node, "mixed_sizes": is_mixed}
        )
    if not gpus:
        raise Invalid(
            f"{path} has no card that an agent would offer; "
            f"`moorage agent discover --capture {path}` says why"
        )
    version = found.attributes.get("gpu.driver.version")
    host = _HOST | {"gpus": gpus} | ({"gpu_driver": version} if version else {})
    cards = {name: _entry(model) for model, name in names.items()}
    return parse_fleet({"cards": cards, "hosts": [host]})


def _name_of(model: CardModel, names: dict[CardModel, str]) -> str:
    """One board may be there in two modes."""
    if model not in names:
        taken = set(map(profile_key, names.values()))
        spellings = (model.name + f" {n}" * (n > 1) for n in count(1))
        names[model] = next(each for each in spellings if profile_key(each) not in taken)
    return names[model]


def _entry(model: CardModel) -> dict[str, object]:
    fields = ("size", "max", "type_id", "family", "starts")
    profiles = {p.name: {field: getattr(p, field) for field in fields} for p in model.profiles}
    return {"sharing": model.sharing, "capacity": model.capacity, "profiles": profiles}
