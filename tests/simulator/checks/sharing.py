"""What must hold of each decision in a cell that projects share. It uses no product code."""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import product

from tests.simulator.checks.books import Books, vgpus_in
from tests.simulator.checks.moving import Moving
from tests.simulator.checks.room import lie_apart
from tests.simulator.checks.violations import require
from tests.simulator.world import CARD_SIZE, PROFILE_SIZES

_MOST_EVICTIONS_FOR_NO_NEW_REASON = 2
_MOST_STEPS_IN_A_ROW = 100
_TAKING = (
    "instances.created",
    "instances.queued",
    "claim.placed",
    "move.begun",
    "volume.placed",
    "volume.resized",
    "snapshot.begun",
    "replacement.begun",
)
_FOLLOW_FROM_THE_QUEUE = ("claim.observed", "claim.released", "volume.observed")


class Sharing:
    def __init__(self, history, counts):
        self.books = Books()
        self._history = history
        self._counts = counts
        self._moving = Moving(counts)
        self._head = None
        self._steps = 0
        self._evictions = Counter()

    def read(self, _):
        """The history's new record, if it has one."""
        *earlier, record = self._history.records
        if record["id"] == self._head:
            return
        if record.get("previous") != self._head:  # The store has gone back.
            self.books, self._moving = Books(), Moving(self._counts)
            for each in earlier:
                for decision in each["decisions"]:
                    self.books.enter(decision, datetime.fromisoformat(each["time"]))
        self._head = record["id"]
        for decision in record["decisions"]:
            self._judge(decision, datetime.fromisoformat(record["time"]))

    def _judge(self, decision, now):
        books, events = self.books, defaultdict(list)
        for event in decision["events"]:
            events[event["event"]].append(event)
        victims = [books.tenants[each["instance"]] for each in events["instance.evicted"]]
        self._moving.judge(books, decision, events, now)
        _require_borrowers(books, victims, now)
        self._require_an_end(decision, victims)
        _require_leases_kept(books, decision, events, now)
        gangs = {id: tenant.gang for id, tenant in books.tenants.items()}
        before = books.holdings() if any(events[tag] for tag in _TAKING) else None
        taken = [each.active for each in victims]
        books.enter(decision, now)
        if before is not None:
            _require_within_quotas(books, before)
        for found in events["instance.found"]:
            tenant = books.tenants.get(found["instance"])  # The same decision may remove it.
            if tenant and tenant.gang:  # No host runs it, and it still waits to.
                self._history.wishes[found["instance"]].power = "on"
        if decision["decider"] == "queue":
            placed = {each["instance"] for each in events["claim.placed"]}
            moved = {each["instance"] for each in events["claim.ended"]}
            _require_whole_gangs(books, gangs, placed - moved)
        reserved = [books.tenants[each["instance"]] for each in events["reservation.made"]]
        self._counts.update(f"places reserved: {each.reservation.role}" for each in reserved)
        takers = [each for each in reserved if each.reservation.role == "clearing"]
        _require_needed(books, taken, takers)
        if not events["instance.resized"]:  # One may shrink on a host that is too small.
            _require_counted_once(books, _new_places(books, events, takers))
            _require_open_cards(books, decision, _new_places(books, events, reserved))

    def _require_an_end(self, decision, victims):
        """With no request, fault or lease in between, nothing is evicted over and over, and
        the queue comes to rest."""
        is_news = any(each["event"] not in _FOLLOW_FROM_THE_QUEUE for each in decision["events"])
        if is_news and decision["decider"] != "queue":
            self._evictions.clear()
        self._steps = self._steps + 1 if decision["decider"] == "queue" else 0
        require(self._steps <= _MOST_STEPS_IN_A_ROW, "never rests", decision["events"])
        for each in victims:
            self._evictions[each.name] += 1
            is_rare = self._evictions[each.name] <= _MOST_EVICTIONS_FOR_NO_NEW_REASON
            require(is_rare, "evicts without end", f"{each.name} is evicted yet again")


def _require_within_quotas(books, before):
    """A project that is past a bound, as after a smaller share, may add nothing."""
    for key, held in books.holdings().items():
        if held > before[key] and (bound := books.bound(key)) is not None:
            require(held <= bound, "over quota", f"{key} comes to {held}, and may be {bound}")


def _require_borrowers(books, victims, now):
    in_use = books.in_use() if victims else None
    for victim in victims:
        require(victim.is_preemptible, "evicted unfairly", f"{victim.name} never agreed to it")
        is_due = not victim.since or now >= victim.since + books.min_run(victim.project)
        require(is_due, "evicted unfairly", f"{victim.name} has not had its minimum run")
    for victim in sorted(victims, key=lambda each: each.active.cards.total()):
        cards = {books.account(victim.project, m): n for m, n in victim.active.cards.items()}
        shares = {account: books.share(account) for account in cards}
        borrows = any(share is not None and in_use[each] > share for each, share in shares.items())
        require(borrows, "evicted unfairly", f"{victim.name} is within its project's share")
        in_use.subtract(cards)


def _require_needed(books, taken, takers):
    """`taken` are the claims that were ended for the takers."""
    in_use = books.in_use(with_reservations=True) if taken else None
    for taker in takers if taken else ():
        for account in (books.account(taker.project, model) for model in taker.reservation.cards):
            is_within = (share := books.share(account)) is None or in_use[account] <= share
            require(
                is_within,
                "evicted unfairly",
                f"{taker.name} brings {account} to {in_use[account]}, of {share}",
            )
    for claim in taken:
        coming = [each.reservation for each in takers if each.reservation.host == claim.host]
        gone = [*coming, *(each for each in taken if each is not claim)]
        staying = [p for _, p in books.places_on(claim.host) if not any(p is g for g in gone)]
        story = f"{claim} is in nobody's way"
        require(
            coming and not has_room(books, claim.host, staying, coming),
            "evicted for nothing",
            story,
        )


def _new_places(books, events, takers):
    yield from (each.reservation for each in takers)
    for batch in events["instances.created"]:
        yield from (books.tenants[member["id"]].active for member in batch["members"])
    for event in (*events["claim.placed"], *events["move.begun"]):
        yield books.tenants[event["instance"]].claims[event["epoch"]]


def _require_counted_once(books, places):
    """Once the evicted have gone, a host must hold all that stays and all that was promised."""
    for new in places:
        there = [place for _, place in books.places_on(new.host)]
        if any(each.role == "clearing" for each in there):
            due = [p for p in there if p.role in ("active", "standby", "clearing") and p is not new]
            fits = has_room(books, new.host, due, [new], on_any_card=False)
            require(fits, "counted twice", f"{new.host} has no room for {new} beside {due}")


def _require_open_cards(books, decision, places):
    """One that only gives up its missing disks keeps its cards."""
    for place in places if decision["decider"] != "instance.evacuate" else ():
        closed = books.cordoned & {(place.host, card) for card, *_ in place.gpus}
        require(not closed, "cordon ignored", f"{place} is on {closed}")


def _require_whole_gangs(books, gangs, started):
    for id in started:
        name, left = books.tenants[id].name, (each.gang for each in books.tenants.values())
        require(gangs[id], "queue broken", f"{name} is started, and did not wait for that")
        require(gangs[id] not in left, "queue broken", f"{name} starts without its batch")


def _require_leases_kept(books, decision, events, now):
    for event in events["instance.power-ordered"]:
        if (tenant := books.tenants.get(event["instance"])) is None:
            continue  # The same decision has created it.
        if decision["decider"] == "leases":
            is_due = tenant.lease_ends and tenant.lease_ends <= now
            require(is_due, "lease broken", f"{tenant.name} has a lease until {tenant.lease_ends}")
        elif event["action"] == "start":
            require(not tenant.is_lease_over, "lease broken", f"{tenant.name} starts without one")


def has_room(books, host, staying, coming, *, on_any_card=True):
    """By the ledger's last word on what the host has."""
    inventory, models = books.inventories[host], books.cards_of(host)
    foreign = inventory.get("foreign_domains", ())
    for what, has in (("vcpus", inventory["cpus"]), ("memory_mib", inventory["memory_mib"])):
        taken = sum(getattr(each, what) for each in (*staying, *coming))
        if taken + sum(each[what] for each in foreign) > has["total"]:
            return False
    held = [gpu for each in staying for gpu in each.gpus]
    held += vgpus_in(inventory.get("foreign_vgpus"))
    choices = [
        [
            (card, profile, None if on_any_card else start)
            for card in (models if on_any_card else [own])
            if models.get(card) == profile[0]
            and not (on_any_card and (host, card) in books.cordoned)
        ]
        for each in coming
        for own, profile, start in each.gpus
    ]
    return any(
        all(
            _holds(models[card], [each[1:] for each in (*held, *chosen) if each[0] == card])
            for card, *_ in chosen
        )
        for chosen in product(*choices)
    )


def _holds(model, vgpus):
    """A card that was swapped for another model may still be claimed for the old one's profiles."""
    sizes = [PROFILE_SIZES[name] for name, _ in vgpus]
    if model in "MX":
        return all(name[0] == model for name, _ in vgpus) and lie_apart(vgpus)
    return sum(sizes) <= CARD_SIZE and (model == "P" or len(set(sizes)) == 1)
