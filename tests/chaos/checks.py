"""What must hold, judged from the machines' files and the ledger's JSON. No product code helps."""

import json
import re
from collections import Counter

from tests.chaos.cell import CARD_GIB, CPUS, LOCAL_GIB, MEMORY_MIB, RACKS, SHARED_GIB

_SHARED = "shared.pools"


def check_history(folder, promises, moves):
    """Go through every state that a machine was ever in, and return how many there were."""
    count = 0
    boots, power_cuts = {}, Counter()
    for rack in RACKS:
        active, reboots = {}, {}
        for name, state in _journal(folder / rack / "journal"):
            count += 1
            _check_pools(name, state)
            if name == _SHARED:
                continue
            if state["domains"]["reboots"] > reboots.get(name, 0):
                power_cuts.update(active.get(name, {}).keys())
            active[name], reboots[name] = _active(state), state["domains"]["reboots"]
            _check_host(name, state)
            _check_slots(active[name], promises)
            _check_alone(active)
            _count_boots(boots, name, state["domains"]["own"])
    for id, total in _totals(boots).items():
        guest = promises.guests[id]
        may_boot = guest.may_boot + moves[id] + power_cuts[id]
        assert total <= may_boot, f"{guest.name} booted {total} times, unasked"
    return count


def check_ledger(records, promises):
    """Each acknowledged request is there once, where its answer said. No refused one is."""
    assert [record["seq"] for record in records] == list(range(1, len(records) + 1))
    assert [each["previous"] for each in records[1:]] == [each["id"] for each in records[:-1]]
    places = {}
    for record in records:
        for decision in record["decisions"]:
            places.setdefault(decision["request_id"], []).append(record["seq"])
    for id, seq in promises.acknowledged.items():
        assert id in places, f"the acknowledged request {id} is lost"
        assert places[id] == [seq or places[id][0]], f"{id}, answered {seq}, is in {places[id]}"
    assert not promises.refused & places.keys(), "a refused request was recorded"


def differences(folder, promises):
    """How the machines are not as promised, whether something is missing or left over."""
    promised, found = set(), []
    for id, guest in promises.guests.items():
        if guest.state == "running":
            disks = {slot: _serial(volume) for slot, volume in guest.disks.items()}
            promised.add(_running(id, sorted(guest.profiles), disks))
    promised |= {f"volume {id} of {size} MiB" for id, size in promises.volumes.items()}
    living = {id for id, guest in promises.guests.items() if guest.state != "deleted"}
    for path in (path for rack in RACKS for path in (folder / rack).glob("*.json")):
        state = json.loads(path.read_bytes())
        files = state.get("files", state)
        found += [f"volume {v['id']} of {v.get('size_mib')} MiB" for v in _volumes(state)]
        kept = [*files.get("guests", ()), *files.get("seeds", ())]
        if path.stem != _SHARED:
            vgpus, domains = state["driver"]["vgpus"], state["domains"]["own"]
            for id, domain in _active(state).items():
                spec = domain["definition"]
                profiles = sorted(vgpus.get(each, {}).get("profile", "") for each in spec["vgpus"])
                disks = {disk["slot"]: disk["serial"] for disk in domain["live_disks"].values()}
                found.append(_running(id, profiles, disks))
                size = spec["vcpus"], spec["memory_mib"]
                if id in living and size not in promises.guests[id].sizes:
                    found.append(f"{id} with the size {size}")
            owned = {each for domain in domains.values() for each in domain["definition"]["vgpus"]}
            if not any(promises.guests[id].state == "stopped" for id in living):
                found += [f"vGPU {id} on {path.stem}" for id in vgpus.keys() - owned]
            kept += domains
        found += [f"{each} on {path.stem}" for each in kept if _uuid_in(each) not in living]
    surplus = Counter(found) - Counter(promised)
    missing = sorted(promised - set(found))
    return [f"missing: {each}" for each in missing] + [f"surplus: {each}" for each in surplus]


def _journal(path):
    for line in path.read_bytes().splitlines()[1:]:
        name, _, text = line.partition(b" ")
        try:
            yield name.decode(), json.loads(text)
        except json.JSONDecodeError:  # Cut short by a kill; the next process wrote it again.
            continue


def _check_pools(name, state):
    size_gib = SHARED_GIB if name == _SHARED else LOCAL_GIB
    taken_mib = sum(volume.get("size_mib", 0) for volume in _volumes(state))
    assert taken_mib <= size_gib * 1024, f"the pool of {name} is oversold"


def _check_host(name, state):
    specs = [domain["definition"] for domain in _active(state).values()]
    assert sum(spec["vcpus"] for spec in specs) <= CPUS, f"the CPUs of {name} are oversold"
    assert sum(spec["memory_mib"] for spec in specs) <= MEMORY_MIB, f"{name}'s memory is oversold"
    cards = {}
    for vgpu in state["driver"]["vgpus"].values():
        cards.setdefault(vgpu["card"], []).append(int(re.search(r"-(\d+)Q", vgpu["profile"])[1]))
    for card, sizes in cards.items():
        assert sum(sizes) <= CARD_GIB, f"card {card} of {name} is oversold: {sizes}"
        assert len(set(sizes)) == 1, f"card {card} of {name} mixes sizes: {sizes}"


def _check_slots(active, promises):
    for id, domain in active.items():
        assert id in promises.guests, f"{domain['definition']['name']} runs, and nobody was told"
        guest = promises.guests[id]
        told = {(slot, _serial(volume)) for slot, volume in guest.ever_held}
        for disk in domain["live_disks"].values():
            assert (disk["slot"], disk["serial"]) in told, f"a disk of {guest.name} moved: {disk}"


def _check_alone(active):
    domains = [(id, domain) for on_host in active.values() for id, domain in on_host.items()]
    users = Counter(id for id, _ in domains)
    users.update(disk["serial"] for _, each in domains for disk in each["live_disks"].values())
    twice = [each for each, count in users.items() if count > 1]
    assert not twice, f"a guest runs twice, or a disk is in two: {twice}"


def _count_boots(boots, host, domains):
    """A domain counts its starts from its definition on, and a guest may be defined many times."""
    counts = boots.setdefault(host, {})
    for id in counts.keys() | domains.keys():
        total, last = counts.get(id, (0, 0))
        starts = domains[id]["starts"] if id in domains else 0
        counts[id] = total + max(starts - last, 0), starts


def _totals(boots):
    totals = Counter()
    for counts in boots.values():
        totals.update({id: total for id, (total, _) in counts.items()})
    return totals


def _active(state):
    own = state["domains"]["own"]
    return {id: domain for id, domain in own.items() if domain["state"] == "running"}


def _volumes(state):
    return state.get("files", state).get("volumes", {}).values()


def _running(id, profiles, disks):
    return f"{id} running with {profiles} and {sorted(disks.items())}"


def _serial(volume):
    return volume.replace("-", "")[:20]


def _uuid_in(text):
    return re.search(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text)[0]
