"""What must come true once the faults have ended: the cell settles, works, and can be emptied."""

import asyncio
import contextlib
import itertools

from moorage.client import ResizeInstance
from moorage.domain.errors import Conflict, MoorageError, NoCapacity, NotFound, OverQuota
from tests.simulator import machines
from tests.simulator.checks.agreement import Agreement, Lists
from tests.simulator.checks.violations import Violation, require
from tests.simulator.nodes import SUBJECTS
from tests.simulator.teams import MIN_RUN_S, PROJECTS

SETTLES_WITHIN_S = 300

_SWEPT_AFTER_S = 2 * 3600


class Ending:
    def __init__(self, world, client, history, checkers, operator, sharing):
        self._operator = operator
        self._witnesses = checkers.witnesses
        self._world = world
        self._client = client
        self._history = history
        self._data = checkers.data
        self._sharing = sharing
        self._drained_afresh = set()

    async def converge(self):
        await self._until("does not converge", self._disagreements)

    async def work(self):
        """With no fault about, a move, a resize and a drain succeed if the cell accepts them."""
        world, client, dice = self._world, self._client, self._world.dice
        # A cell can converge while a call that changes nothing is still stuck.
        last_fault_ends = max(host.stuck_until for host in world.survivors)
        await asyncio.sleep(last_fault_ends - asyncio.get_running_loop().time())
        for host in await client.hosts():
            if host.cordoned and not host.maintenance:  # A late request may have begun one.
                await client.uncordon_host(host.name)
        await self.converge()
        lists, living = await self._lists(), [host.name for host in world.survivors]
        if settled := [each for each in lists.instances if each.host in living]:
            instance = dice.choice(settled)
            is_shared = all(v.shared for v in lists.volumes if v.instance == instance.name)
            live = is_shared and instance.state == "running" and not instance.gpus
            await self._succeeds(
                "move", client.in_project(instance.project).move_instance(instance.name, live=live)
            )
            await self.converge()
            instance = dice.choice(settled)
            resize = ResizeInstance(
                name=instance.name, project=instance.project, vcpus=dice.choice([1, 3, 6])
            )
            await self._succeeds("resize", client.resize_instance(resize))
        await client.drain_host(dice.choice(living), wait=False)
        await self.converge()

    async def _succeeds(self, what, call):
        abandoned = self._history.events["move.abandoned"]
        try:
            await call
        except (NoCapacity, OverQuota):
            return
        except MoorageError as error:
            failed = (
                each.name
                for each in await self._client.volumes(all_projects=True)
                if each.state == "failed"
            )
            if isinstance(error, Conflict) and any(f"disk {v} " in error.message for v in failed):
                return
            raise Violation("makes no progress", f"the {what}: {error.message}") from error
        is_done = self._history.events["move.abandoned"] == abandoned
        require(is_done, "makes no progress", f"the {what} was given up")
        self._world.counts[f"{what}s that had to succeed"] += 1

    async def empty(self):
        """Delete everything as a user would, and find nothing left."""
        await self._until("leaked", self._delete_what_is_listed)
        self._operator.remove_what_is_in_doubt()
        await self._until("leaked", self._leftovers)
        if self._user_data():
            # One sweep sees what a crash left in the object store, and a later one deletes it.
            for _ in range(2):
                asyncio.get_running_loop().leap(_SWEPT_AFTER_S)
                await asyncio.sleep(5)
            await self._until("leaked", self._unswept)

    async def _until(self, rule, complaints):
        loop = asyncio.get_running_loop()
        deadline, pause_s = loop.time() + SETTLES_WITHIN_S, 1
        while True:
            # A fencing that was under way may yet have cut a host's power.
            for host in self._world.hosts.values():
                host.power_on()
            try:
                left = [complaint async for complaint in complaints()]
            except MoorageError as error:
                left = [f"the cell answers: {error.message}"]
            if not left:
                return
            if loop.time() > deadline:
                raise Violation(rule, f"after {SETTLES_WITHIN_S} s, {'; '.join(left)}")
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 1.5, 10)

    async def _lists(self):
        client = self._client
        return Lists(
            await client.hosts(),
            await client.instances(all_projects=True),
            await client.volumes(all_projects=True),
            *await self._copies(),
        )

    async def _copies(self):
        if not self._world.has_copies:
            return (), ()
        snapshots = await self._client.snapshots(all_projects=True)
        return snapshots, [i for i in await self._client.images(all_projects=True) if i.volume]

    def _made(self):
        """A resume may adopt one that was forgotten."""
        wishes = self._history.wishes.items()
        return {id for id, wish in wishes if wish.power != "forgotten"} | self._history.volumes

    async def _disagreements(self):
        made = self._made()
        lists = await self._lists()
        for host in lists.hosts:
            if host.name in self._world.dead and host.state == "suspect":
                await self._client.fence_host(host.name, already_off=True, wait=False)
        await self._operator.rebind(lists.hosts)
        for host in self._witnesses.witnesses():
            if host.name not in self._world.dead:
                yield f"{host.name} still goes by a record that is lost"
                return
        if not self._history.is_paused:
            if await self._operator.reopen(lists.hosts):
                yield "a host was under maintenance, or had a cordoned card"
                return
            await self._operator.tidy(lists)
        # A drain does not go back to a host that failed it; the operator starts it afresh, once.
        for view in lists.instances:
            is_due = "was given up" in view.obstacle and view.id not in self._drained_afresh
            if is_due and self._is_calm(lists):
                self._drained_afresh.add(view.id)
                await self._client.drain_host(view.host, wait=False)
        books = self._sharing.books
        if books.quotas and books.min_run("default").total_seconds() > SETTLES_WITHIN_S:
            await self._client.update_project("default", min_run_s=MIN_RUN_S)  # That was lost.
        listed = {each.id for each in (*lists.instances, *lists.volumes)}
        if late := self._made() - made - listed:
            yield f"a late request has made {min(late)} since the lists were taken"
            return
        for complaint in Agreement(
            self._world, self._history, self._data, lists, books
        ).complaints():
            yield complaint

    def _is_calm(self, lists):
        now, dead = asyncio.get_running_loop().time(), self._world.dead
        return all(host.stuck_until <= now for host in self._world.survivors) and all(
            host.name in dead or (host.state == "ready" and not host.problem)
            for host in lists.hosts
        )

    async def _delete_what_is_listed(self):
        client = self._client
        instances = await client.instances(all_projects=True)
        for project in PROJECTS:
            own = (view for view in instances if view.project == project)
            if names := [view.name for view in own if view.state != "deleting"]:
                await client.in_project(project).delete_instances(*names, wait=False)
        for view in instances:
            yield f"{view.name} is still there ({view.detail})"
        for name in sorted(self._world.dead):
            yield f"{name} is not removed yet"
            with contextlib.suppress(Conflict):
                with contextlib.suppress(NotFound):  # The store went back to before it joined.
                    await client.remove_host(name)
                self._world.scrap(name)
        for view in await client.volumes(all_projects=True):
            if not view.instance and view.state != "deleting":
                with contextlib.suppress(Conflict, NotFound):
                    await client.in_project(view.project).delete_volume(view.id, wait=False)
            yield f"volume {view.name} is still there ({view.detail})"
        for copy in itertools.chain(*await self._copies()):
            await self._operator.delete_copy(copy)
            yield f"{copy.name} is still there"

    async def _leftovers(self):
        for volume in machines.volumes(self._world, self._world.survivors):
            yield f"{volume.pool} holds {volume.id}"
        for host in self._world.hosts.values():
            files = machines.local_files(host)
            for thing in (
                *machines.domains(host),
                *machines.vgpus(host),
                *machines.empty_partitions(host),
                *files.guests,
                *files.seeds,
            ):
                yield f"{host.name} holds {thing}"
        for view in await self._client.hosts():
            if (
                view.instances
                or (view.free_vcpus, view.free_memory_mib) != (view.vcpus, view.memory_mib)
                or any(card.used for card in view.cards)
                or any(pool.claimed_mib for pool in view.storage)
            ):
                yield f"the ledger holds room on {view.name}: {view}"

    async def _unswept(self):
        for digest in self._user_data():
            yield f"the object store holds the user data {digest}"

    def _user_data(self):
        return self._world.network.store.bucket(SUBJECTS.cloud_init_bucket).objects
