"""moorage agent discover"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from moorage.cli.flags import File
from moorage.cli.invocation import Call
from moorage.cli.render.cards import show_fits, tally
from moorage.cli.render.output import folded, note, print_json, print_section, print_table, say
from moorage.domain.cards import CardUse, vacancies
from moorage.domain.errors import Invalid

if TYPE_CHECKING:
    from moorage.agent.gpus.discovery import Discovery


def discover(
    *,
    sysfs: Annotated[Path | None, Parameter(metavar="DIR")] = None,
    config: File | None = None,
    call: Call,
) -> None:
    """Show the cards that this host's agent would offer. It needs no cell, and changes nothing.

    Parameters
    ----------
    sysfs
        A folder that stands for /sys, such as a copy from another host.
    config
        The agent's file.
    """
    from moorage.agent.config import load_config
    from moorage.agent.gpus.devices import Gpus
    from moorage.agent.gpus.preview import preview_cards
    from moorage.agent.gpus.sysfs import RealSysfs
    from moorage.agent.gpus.tools import run_tool

    if sysfs is not None and not sysfs.is_dir():
        raise Invalid(f"--sysfs must be a folder that stands for /sys, and {sysfs} is not one")
    loaded = load_config(config, name=None)
    if sysfs:  # This host's tools and libvirt have no say on the cards in another's tree.
        found = Gpus(RealSysfs(sysfs), loaded.gpus).discover()
    else:
        found = preview_cards(loaded, RealSysfs(), run_tool)
    if call.json:
        print_json(_as_json(found))
    else:
        _show(found)


def _as_json(found: "Discovery") -> dict[str, object]:
    cards = [
        {
            "id": card.id,
            "model": model.name,
            "kind": found.traits[card.id].kind,
            "sharing": model.sharing,
            "capacity": model.capacity,
            "numa_node": card.numa_node,
            "problem": card.problem or None,
            "profiles": {
                each.name: {
                    "size": each.size,
                    "max": vacancies(CardUse(model), each.name),
                    "type_id": each.type_id,
                    "family": each.family,
                }
                for each in model.profiles
            },
        }
        for card, model in found.cards
    ]
    skipped = [{"id": id, "reason": reason} for id, reason in sorted(found.skipped.items())]
    return {"cards": cards, "skipped": skipped, "attributes": found.attributes}


def _show(found: "Discovery") -> None:
    print_table(
        ("CARD", "MODEL", "KIND", "SHARING", "CAPACITY", "NUMA", "HOLDS", "PROBLEM"),
        (
            (
                *(card.id, model.name, found.traits[card.id].kind, model.sharing, model.capacity),
                card.numa_node,
                tally(vgpu.profile for vgpu in found.vgpus.values() if vgpu.card == card.id),
                card.problem,
            )
            for card, model in found.cards
        ),
    )
    if not found.cards:
        note("no cards; vGPUs need their driver, and whole cards a line under gpus.passthrough")
    for model in (each.model for each in found.card_sets):
        fits = {each.name: vacancies(CardUse(model), each.name) for each in model.profiles}
        if items := show_fits(fits):
            say("", *folded(f"an empty {model.name} takes ", items))
    print_section(("SKIPPED", "REASON"), sorted(found.skipped.items()))
