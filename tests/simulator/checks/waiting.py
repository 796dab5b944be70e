"""What may not still be waiting in a cell at rest. Every way to make room is tried."""

from collections import Counter, defaultdict
from itertools import combinations, product

from msgspec.structs import replace

from tests.simulator.checks.books import Place, cards_in
from tests.simulator.checks.room import keeps_its_group_apart
from tests.simulator.checks.sharing import has_room
from tests.simulator.world import LOCAL_POOL_MIB, SHARED_POOL_MIB

_POOLS_MIB = {"local": LOCAL_POOL_MIB, "nfs": SHARED_POOL_MIB}


class Waiting:
    def __init__(self, books, lists):
        self._books = books
        self._lists = lists
        self._views = {view.id: view for view in lists.instances}

    def complaints(self):
        gangs = defaultdict(list)
        for id, tenant in self._books.tenants.items():
            if id not in self._views:
                return  # The lists are older than the books, and another look follows.
            view = self._views[id]
            if tenant.lease_ends and not tenant.is_lease_over and not view.moving_to:
                yield f"the lease of {tenant.name} has yet to end, at {tenant.lease_ends}"
            elif tenant.is_lease_over and tenant.active:
                yield f"{tenant.name} keeps its room after its lease"
            if tenant.reservation and tenant.reservation.role != "age":
                yield f"{tenant.name} has yet to get the room that it has reserved ({view.detail})"
            elif tenant.gang:
                gangs[tenant.gang].append((tenant, view))
        for members in gangs.values():
            if self._is_free_to_start(members) and (way := self._way_to_start(members)):
                yield f"{members[0][0].name} waits ({members[0][1].detail}), and could start {way}"

    def _is_free_to_start(self, members):
        """Its disks are ready, no dead host holds it, and no quota is in its way."""
        books, asked = self._books, Counter()
        for tenant, view in members:
            disks = [each for each in self._lists.volumes if each.instance == view.name]
            if tenant.claims or any(each.state != "ready" for each in disks):
                return False
            asked.update(books.charge(tenant, tenant.asks))
        held = books.holdings()
        for tenant in books.tenants.values():
            if tenant.reservation and not any(tenant is each for each, _ in members):
                held.update(books.charge(tenant, tenant.asks))
        bounds = {key: books.bound(key) for key in asked}
        return all(most is None or held[key] + asked[key] <= most for key, most in bounds.items())

    def _way_to_start(self, members):
        hosts = [each for each in self._lists.hosts if each.state == "ready" and not each.cordoned]
        tenants = [tenant for tenant, _ in members]
        for chosen in product(hosts, repeat=len(members)):
            if self._allows(members, chosen):
                coming = defaultdict(list)
                for tenant, host in zip(tenants, chosen, strict=True):
                    coming[host.name].append(_wanted(tenant, host.name))
                for victims in self._sets_of_victims(tenants, coming):
                    if all(self._fits(host, coming[host], tenants, victims) for host in coming):
                        return f"on {list(coming)}, without {[each.name for each in victims]}"
        return None

    def _allows(self, members, hosts):
        """By their groups, their disks, and the host that was named for a first start."""
        placed, new_mib = list(self._lists.instances), Counter()
        for (tenant, view), host in zip(members, hosts, strict=True):
            if tenant.named_host not in (None, host.name) and not tenant.has_run:
                return False
            if not keeps_its_group_apart(view, host, self._lists._replace(instances=placed)):
                return False
            placed.append(replace(view, host=host.name))
            local = (v for v in self._lists.volumes if v.instance == view.name and not v.shared)
            if any(each.host != host.name for each in local):
                return False
            for pool in host.storage:
                if tenant.unmade_mib and pool.name == tenant.storage:
                    key = host.name if pool.name == "local" else pool.name
                    new_mib[key] += tenant.unmade_mib
                    if pool.claimed_mib + new_mib[key] > _POOLS_MIB[pool.name]:
                        return False
        return True

    def _sets_of_victims(self, takers, hosts):
        """None at first. Then, for a request within its share, all that the rules allow."""
        yield ()
        books, project = self._books, takers[0].project
        asked = cards_in(profile for each in takers for profile in each.profiles)
        in_use, due = books.in_use(), books.in_use(with_reservations=True)
        shares = {model: books.share(books.account(project, model)) for model in asked}
        models = {model for model, share in shares.items() if share is not None}
        if any(due[books.account(project, m)] + asked[m] > shares[m] for m in models):
            return
        borrowers = [
            each
            for each in books.tenants.values()
            if each.is_preemptible and each.active and each.active.host in hosts
            if not models.isdisjoint(each.active.cards)
        ]
        borrowers.sort(key=lambda each: each.active.cards.total())
        for count in range(1, len(borrowers) + 1):
            for victims in combinations(borrowers, count):
                if _all_borrow(books, victims, in_use.copy()):
                    yield victims

    def _fits(self, host, coming, takers, victims):
        gone = [*(each.reservation for each in takers), *(each.active for each in victims)]
        there = self._books.places_on(host)
        staying = [place for _, place in there if not any(place is each for each in gone)]
        return has_room(self._books, host, staying, coming)


def _wanted(tenant, host):
    gpus = [(None, profile, None) for profile in tenant.profiles]
    return Place(host, tenant.shape["vcpus"], tenant.shape["memory_mib"], gpus)


def _all_borrow(books, victims, in_use):
    for victim in victims:
        ((model, cards),) = victim.active.cards.items()
        if in_use[account := books.account(victim.project, model)] <= books.share(account):
            return False
        in_use[account] -= cards
    return True
