"""What the guides to backups and dead hosts ask of an operator, when a store or a host has lied."""

import asyncio
import contextlib
import re
from collections import Counter

import structlog

from moorage.domain.errors import Busy, Conflict, MoorageError, NotFound
from moorage.domain.storage.images import Image
from tests.simulator import machines

log = structlog.get_logger()

_MOST_WAITS = 30


class Operator:
    def __init__(self, world, client):
        self._world = world
        self._client = client
        self._history = world.history
        self._waits = Counter()
        self._is_patient = world.dice.random() < 0.7

    async def resume_whenever_paused(self):
        while True:
            await asyncio.sleep(2)
            try:
                if self._history.is_paused:
                    await self._try_to_resume()
            except MoorageError as error:
                log.info("not resumed", cause=error.message)
                await self._fence_if_waiting_does_not_help(error.message)

    async def _fence_if_waiting_does_not_help(self, obstacle):
        """A guest that has migrated is never reported by a target that has lost its domains."""
        if advice := re.search(r"wait, or fence (\S+)", obstacle):
            self._waits[host := advice[1]] += 1
            if self._waits[host] > _MOST_WAITS:
                with contextlib.suppress(MoorageError):
                    await self._client.fence_host(host, wait=False)

    async def _try_to_resume(self):
        world, client, history = self._world, self._client, self._history
        listed = {view.name: view for view in await client.hosts()}
        for name, host in list(world.hosts.items()):
            view = listed.get(name)
            if name in world.dead or (name in history.removed_hosts and host.locks):
                if view and name not in history.accounted:
                    await client.fence_host(name, already_off=True, wait=False)
            elif view is None or (self._is_patient and name not in history.accounted):
                return
            elif view.state == "suspect" and name not in history.accounted:
                await client.fence_host(name, wait=False)
        self._shut_down_doubles()
        for finding in (await client.resume()).findings:
            world.counts[f"findings of a resume: {finding.noun} {finding.outcome}"] += 1

    def _shut_down_doubles(self):
        seen = set()
        for host in self._world.hosts.values():
            for guest in machines.active_domains(host):
                if (id := guest.definition.id) in seen and id in self._history.unguarded:
                    host.sim.hypervisor.guest_crashes(guest.definition.name)
                seen.add(id)

    async def rebind(self, hosts):
        for view in hosts:
            if view.rival and view.state in ("suspect", "fenced"):
                with contextlib.suppress(Conflict):
                    await self._client.rebind_host(view.name)

    async def reopen(self, hosts):
        """End each maintenance, and the cordons of cards. Returns whether there were any."""
        cards = [(host.name, card) for host in hosts for card in host.cards if card.cordoned]
        for name, card in cards:
            await self._client.uncordon_host(name, card=card.id)
        maintained = [host for host in hosts if host.maintenance]
        for host in maintained:
            if host.state in ("ready", "fenced"):
                # One that has just become suspect may need its rebinding first.
                with contextlib.suppress(Busy, TimeoutError):
                    async with asyncio.timeout(10):
                        await self._client.maintain_host(host.name, done=True, wait=False)
        return bool(cards or maintained)

    async def tidy(self, lists):
        """Delete again what was deleted in lost records, and give up what is in doubt or wiped."""
        client, history = self._client, self._history
        await self._release_what_waits_for_hardware(lists)
        unwanted = history.in_doubt | history.wiped | (history.given_up & history.in_lost_records)
        replaced = history.failed_volumes & history.in_lost_records
        replaced &= {view.id for view in lists.volumes if view.state == "missing"}
        for view in lists.instances:
            gone = unwanted if view.host else unwanted | replaced
            if view.state != "deleting" and gone & {view.id, *(d.volume for d in view.disks)}:
                with contextlib.suppress(Busy, Conflict, NotFound):
                    await client.in_project(view.project).delete_instances(view.name, wait=False)
            elif view.state == "failed" and any(id in view.detail for id in history.wiped):
                # The disk for want of which it failed has been detached since.
                with contextlib.suppress(Busy, Conflict, NotFound):
                    await client.in_project(view.project).start_instances(view.name, wait=False)
        unwanted |= (history.kept & history.given_up) | replaced
        for view in lists.volumes:
            if view.id in unwanted and view.state != "deleting" and not view.instance:
                with contextlib.suppress(Busy, Conflict, NotFound):
                    await client.in_project(view.project).delete_volume(view.id, wait=False)
        copies = {each.id: each for each in lists.snapshots} | {i.volume: i for i in lists.images}
        for id in sorted(unwanted & copies.keys()):
            await self.delete_copy(copies[id])
        listed = {view.id for view in (*lists.instances, *lists.volumes)} | copies.keys()
        self.remove_what_is_in_doubt(but=listed)
        self._remove_stray_copies(lists)

    def remove_what_is_in_doubt(self, but=frozenset()):
        self._history.given_up |= (unknown := self._history.in_doubt - but)
        for host in self._world.survivors if unknown else ():
            machines.remove_by_hand(host, unknown)

    async def delete_copy(self, copy):
        client = self._client.in_project(copy.project)
        with contextlib.suppress(Busy, Conflict, NotFound):
            if isinstance(copy, Image):
                await client.delete_image(copy.name)
            elif copy.state != "deleting":
                await client.delete_snapshot(copy.instance, copy.name, wait=False)

    async def _release_what_waits_for_hardware(self, lists):
        world = self._world
        for view in lists.instances:
            is_changed = view.host in world.changed_hosts and view.host not in world.dead
            waits = any(each in view.detail for each in (f"host {view.host} has", "no such card"))
            if is_changed and waits and view.state != "running":
                with contextlib.suppress(Busy, Conflict, NotFound):
                    await self._client.in_project(view.project).stop_instances(
                        view.name, release=not view.moving_to, wait=False
                    )
                    world.counts["instances released from a host that lacks their hardware"] += 1

    def _remove_stray_copies(self, lists):
        moving = {view.name for view in lists.instances if view.moving_to}
        listed = {view.id for view in lists.volumes}
        homes = {v.id: not v.shared and v.host for v in lists.volumes if v.instance not in moving}
        for host in self._world.survivors:
            held = machines.local_files(host).volumes
            # No list has the disks that a rebuild has set aside, and the agent is yet to delete.
            aside = machines.volumes_set_aside(host)
            for path, volume in list(held.items()):
                is_stray = volume.id not in listed or homes.get(volume.id, host.name) != host.name
                is_stray &= volume.id not in aside
                if is_stray and self._is_left_for_the_operator(host, volume, volume.id in listed):
                    self._world.counts["stray copies that the operator removed"] += 1
                    del held[path]

    def _is_left_for_the_operator(self, host, volume, is_listed):
        """The other copy of a disk whose move a resume has ended or doubted; or, in a pool that was
        away, an empty volume that its host never reported, or one whose deletion it forgot."""
        world, history = self._world, self._history
        is_unwanted = is_listed or volume.id in history.given_up
        if is_unwanted and (volume.id in history.found or (host.name, volume.id) in history.spared):
            return True
        if host.name not in world.changed_hosts:
            return False
        if volume.id in history.failed_volumes and not volume.contents:
            return True
        return is_unwanted and bool(history.lost or host.name in world.notes_wiped)
