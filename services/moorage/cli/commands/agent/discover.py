"""moorage agent discover, and moorage agent capture"""

import json
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from msgspec import to_builtins

from moorage.agent.config import load_config
from moorage.agent.gpus.capture import read_capture, take_capture
from moorage.agent.gpus.devices import Gpus
from moorage.agent.gpus.discovery import Discovery
from moorage.agent.gpus.nvidia.processes import real_nvml
from moorage.agent.gpus.preview import preview_cards
from moorage.agent.gpus.sysfs import RealSysfs
from moorage.cli.flags import File
from moorage.cli.invocation import Call
from moorage.cli.render.cards import show_fits, tally
from moorage.cli.render.output import (
    counted,
    folded,
    note,
    print_json,
    print_section,
    print_table,
    say,
)
from moorage.domain.errors import Invalid
from moorage.domain.gpus.card_use import CardUse, vacancies


def discover(
    *,
    sysfs: Annotated[Path | None, Parameter(metavar="DIR")] = None,
    capture: File | None = None,
    config: File | None = None,
    call: Call,
) -> None:
    """Show the cards that this host's agent would offer. It needs no cell, and changes nothing.

    With --json it prints {"cards", "skipped": [{"id", "reason"}], "attributes"}. A card has id,
    model, kind, sharing, capacity, numa_node, problem and profiles. Each profile has size, max,
    type_id, family and, on a positioned card, starts.

    Parameters
    ----------
    sysfs
        A folder that stands for /sys, such as a copy from another host.
    capture
        A file from `moorage agent capture`, to read in place of this host.
    config
        The agent's file. A capture has its own host's.
    """
    if sysfs and capture:
        raise Invalid("--sysfs and --capture each stand for a whole host; keep one")
    if sysfs is not None and not sysfs.is_dir():
        raise Invalid(f"--sysfs must be a folder that stands for /sys, and {sysfs} is not one")
    if capture:
        settings = load_config(config, name=None).gpus if config else None
        found = read_capture(capture).discover(settings)
    elif sysfs:  # This host's NVML and libvirt have no say on the cards in another's tree.
        found = Gpus(RealSysfs(sysfs), load_config(config, name=None).gpus).discover()
    else:
        with real_nvml() as nvml:
            found = preview_cards(load_config(config, name=None), RealSysfs(), nvml)
    if call.json:
        print_json(_as_json(found))
    else:
        _show(found)


def capture(file: File | None = None, /, *, config: File | None = None, call: Call) -> None:
    """Save what `discover` reads of this host's cards. It has no serial number or host name.

    Run it as root. The JSON has what was read from sysfs and NVML, the key gpus of the agent's
    file, and libvirt's version. That includes the ids of PCI devices and mdevs, but no GPU's UUID
    and no guest's name.

    Parameters
    ----------
    file
        A new file. Without one, the capture goes to standard output.
    config
        The agent's file.
    """
    with real_nvml() as nvml:
        taken = take_capture(load_config(config, name=None), RealSysfs(), nvml)
    text = json.dumps(to_builtins(taken), indent=1) + "\n"
    if file is None or str(file) == "-":
        print(text, end="")
        return
    try:
        with file.open("x") as out:
            out.write(text)
    except OSError as error:
        raise Invalid(f"cannot write {file}: {error.strerror}") from error
    cards = len(taken.discover().cards)
    if call.json:
        print_json({"file": str(file), "cards": cards})
    else:
        say(f"wrote {file}, with {counted(cards, 'card')}")


def _as_json(found: Discovery) -> dict[str, object]:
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
                | ({"starts": each.starts} if each.starts else {})
                for each in model.profiles
            },
        }
        for card, model in found.cards
    ]
    skipped = [{"id": id, "reason": reason} for id, reason in sorted(found.skipped.items())]
    return {"cards": cards, "skipped": skipped, "attributes": found.attributes}


def _show(found: Discovery) -> None:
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
