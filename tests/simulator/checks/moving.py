"""What must hold of the moves that make room, and of maintenance. It uses no product code."""

from collections import defaultdict

from tests.simulator.checks.violations import require

_MAKING_ROOM = ("queue", "instance.create", "instance.start", "host.rebalance")


class Moving:
    def __init__(self, counts):
        self._counts = counts
        self._moved_for = defaultdict(set)
        """By instance, the gangs for which it has moved."""

    def judge(self, books, decision, events, now):
        """Before the decision is entered in the books."""
        if decision["decider"] == "automatic-fencing":
            for event in events["host.fencing-begun"]:
                is_spared = event["host"] not in books.maintained
                require(is_spared, "fenced in maintenance", event["host"])
        for event in events["move.abandoned"]:
            self._moved_for.pop(event["instance"], None)
        for event in events["instance.evicted"]:  # It has had its room, and waits anew.
            for gangs in self._moved_for.values():
                gangs.discard(f"{event['name']} alone")
        if decision["decider"] not in _MAKING_ROOM:
            return
        moves = [*events["move.begun"], *events["claim.ended"]]
        taken = [each for each in events["reservation.made"] if each["ground"] == "moves"]
        is_for_something = taken or not moves or decision["decider"] == "host.rebalance"
        require(is_for_something, "moved for nothing", moves)
        gangs = {each.gang for e in taken if (each := books.tenants.get(e["instance"]))}
        gangs |= {each["gang"] for each in events["instance.queued"]} if taken else set()
        gangs |= (
            {each["members"][0]["id"] for each in events["instances.queued"]} if taken else set()
        )
        for move in moves:
            tenant = books.tenants[move["instance"]]
            has_agreed = move.get("live") or tenant.is_restartable or tenant.is_preemptible
            require(has_agreed, "restarted unasked", f"{tenant.name} never agreed to it")
            is_due = not tenant.since or now >= tenant.since + books.min_run(tenant.project)
            require(is_due, "restarted unasked", f"{tenant.name} has not had its minimum run")
            before = self._moved_for[move["instance"]]
            is_asked_anew = decision["decider"] != "queue"
            require(is_asked_anew or before.isdisjoint(gangs), "moved back and forth", tenant.name)
            before |= gangs - {None}
            how = "live" if move.get("live") else "cold" if "host" in move else "within a host"
            self._counts[f"moves for {'room' if taken else 'a rebalance'}: {how}"] += 1


def left_over(books):
    """In a cell at rest."""
    for tenant in books.tenants.values():
        if tenant.reservation and tenant.reservation.role == "moves":
            yield f"room is still reserved for {tenant.name}, and nothing is moving"
        elif tenant.gang and tenant.had_a_plan and not (tenant.may_wait or tenant.reservation):
            yield f"{tenant.name} waits, though it never agreed to, and no room is being made"
