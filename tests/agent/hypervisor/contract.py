"""What the agent relies on in a hypervisor, simulated or real.

Subclass `HypervisorContract` with three fixtures: `hypervisor`; `neighbour`, that of another host
which sees the same files; and `rig`, the world around them:

    spec(name, **changes)     a domain that this host can run; it has a network called "lab"
    disk(slot)                a new blank disk
    boot_disk()               a new disk with an operating system, for slot 0
    spec_on_a_full_disk(name) a domain that writes at once, and finds no room until make_room()
    await booted(spec)        returns once that system listens to its hardware
    pause(spec), resume(spec), kill(spec), add_foreign_domain(name, vcpus, memory_mib)
    stop_daemon(), start_daemon(), shut_down_guests(), reboot_host()
"""

import asyncio
import contextlib
import uuid

import pytest
from msgspec.structs import replace

from moorage.agent.domains import DiskSource, DomainNic
from moorage.agent.errors import DiskLocked, HostError, HostShuttingDown, NotNow


async def eventually(condition):
    """Wait for what an async function says to be true, and return it. pytest bounds the wait."""
    while True:
        with contextlib.suppress(NotNow):
            if found := await condition():
                return found
        await asyncio.sleep(0.05)


async def started(hypervisor, spec):
    await hypervisor.define(spec)
    await hypervisor.start(spec.id)
    return spec


async def state_of(hypervisor, spec):
    return (await hypervisor.domain(spec.id)).state


async def ended(hypervisor, spec):
    """The state in which a domain ends up."""

    async def final_state():
        domain = await hypervisor.domain(spec.id)
        return not domain.active and domain.state

    return await eventually(final_state)


async def is_paused_by(hypervisor, spec, cause):
    async def has_cause():
        return (await hypervisor.domain(spec.id)).pause == cause

    return await eventually(has_cause)


class Events:
    def __init__(self):
        self._queue = asyncio.Queue()
        self.changed = self._queue.put_nowait

    def forget(self):
        while not self._queue.empty():
            self._queue.get_nowait()

    async def heard(self, id):
        while await self._queue.get() != id:
            pass


class HypervisorContract:
    @pytest.fixture
    async def events(self, hypervisor):
        events = Events()
        watching = asyncio.create_task(hypervisor.watch(events.changed))
        await events.heard(None)
        yield events
        watching.cancel()
        await asyncio.wait([watching])

    async def test_a_host_says_what_it_can_run(self, hypervisor):
        host = await hypervisor.capabilities()

        assert host.cpus > 0 and host.memory_mib > 0
        assert all(machine.startswith("pc-q35-") for machine in host.machines)
        assert set(host.features) == {"uefi", "bios", "secure-boot", "tpm"}
        assert host.boot_id == (await hypervisor.capabilities()).boot_id

    async def test_every_step_of_a_life_can_be_repeated(self, hypervisor, rig):
        disk = rig.disk(3)
        spec = rig.spec("web", vcpus=2, disks=(disk,))
        assert await hypervisor.domain(spec.id) is None

        for step, state in (
            (lambda: hypervisor.define(spec), "off"),
            (lambda: hypervisor.start(spec.id), "running"),
            (lambda: hypervisor.cut_power(spec.id), "crashed"),
            (lambda: hypervisor.ask_to_stop(spec.id), "crashed"),
            (lambda: hypervisor.unplug_disk(spec.id, 3), "crashed"),
            (lambda: hypervisor.define(spec), "crashed"),
        ):
            await step()
            await step()
            domain = await hypervisor.domain(spec.id)
            assert domain.state == state
            assert (domain.vcpus, domain.memory_mib, domain.disks) == (2, 256, {3: disk.serial})
            assert "web" in domain.name
            assert await hypervisor.domains() == [domain]

        for step in (hypervisor.undefine, hypervisor.undefine, hypervisor.cut_power):
            await step(spec.id)
        assert await hypervisor.domains() == []
        with pytest.raises(HostError, match="no domain"):
            await hypervisor.start(spec.id)

    async def test_an_active_domain_is_neither_redefined_nor_removed(self, hypervisor, rig):
        spec = await started(hypervisor, rig.spec("web"))

        with pytest.raises(HostError, match="active"):
            await hypervisor.define(replace(spec, vcpus=2))
        with pytest.raises(HostError, match="active"):
            await hypervisor.undefine(spec.id)

        await hypervisor.cut_power(spec.id)
        await hypervisor.define(replace(spec, vcpus=2))
        assert (await hypervisor.domain(spec.id)).vcpus == 2

    async def test_namesakes_and_foreign_domains_share_a_host(self, hypervisor, rig):
        rig.add_foreign_domain("web", 3, 128)
        ours = [await started(hypervisor, rig.spec("web")) for _ in range(2)]

        domains = {domain.id: domain for domain in await hypervisor.domains()}

        assert [domains.pop(spec.id).state for spec in ours] == ["running", "running"]
        assert [(d.name, d.state, d.vcpus, d.memory_mib) for d in domains.values()] == [
            ("web", "running", 3, 128)
        ]

    async def test_a_renamed_instance_keeps_its_domain_and_frees_its_name(self, hypervisor, rig):
        disk = rig.disk(0)
        old = await started(hypervisor, rig.spec("web", firmware="uefi", disks=(disk,)))
        renamed = replace(old, name="adopted")
        namesake = await started(hypervisor, rig.spec("web"))
        assert "web" in (await hypervisor.domain(old.id)).name, "it changes at the next start"

        await hypervisor.cut_power(old.id)
        await started(hypervisor, renamed)

        domain = await hypervisor.domain(old.id)
        assert (domain.state, domain.disks) == ("running", {0: disk.serial})
        assert "adopted" in domain.name and "web" not in domain.name
        assert {each.id for each in await hypervisor.domains()} == {old.id, namesake.id}
        rig.kill(renamed)
        rig.stop_daemon()
        rig.start_daemon()
        assert await ended(hypervisor, renamed) == "crashed"

    async def test_a_name_that_a_leftover_domain_holds_stops_no_start(self, hypervisor, rig):
        new, renamed = rig.spec("web"), rig.spec("db")
        leftovers = []
        for wanted in (new, replace(renamed, name="web")):
            await hypervisor.define(wanted)
            leftovers.append((await hypervisor.domain(wanted.id)).name)
            await hypervisor.undefine(wanted.id)
        for name in set(leftovers):
            rig.add_foreign_domain(name, 1, 128)
        await hypervisor.define(renamed)

        for spec in (new, new, replace(renamed, name="web")):
            await hypervisor.cut_power(spec.id)
            await started(hypervisor, spec)

        domains = await hypervisor.domains()
        assert [each.state for each in domains] == ["running"] * (2 + len(set(leftovers)))

    async def test_a_definition_that_cannot_work_is_refused(self, hypervisor, rig):
        for changes in (
            {"disks": (rig.disk(1), rig.disk(1))},
            {"disks": (rig.disk(16),)},
            {"disks": (rig.boot_disk(), replace(rig.disk(1), boot=True))},
            {"nics": (DomainNic("undeclared", "02:00:00:00:00:01"),)},
            {"nics": tuple(DomainNic("lab", f"02:00:00:00:00:0{n}") for n in range(5))},
            {"vgpus": tuple(str(uuid.uuid4()) for _ in range(17))},
            {"machine": "pc-q35-99.0"},
        ):
            with pytest.raises(HostError):
                await hypervisor.define(rig.spec("web", **changes))

        assert await hypervisor.domains() == []

    async def test_a_start_needs_every_device_and_needs_it_alone(self, hypervisor, rig):
        taken, vgpu = rig.disk(0), str(uuid.uuid4())
        missing = replace(taken, source=DiskSource(f"{taken.source.path}.gone", "raw"))
        await started(hypervisor, rig.spec("first", disks=(taken,)))

        for changes, reason in (
            ({"disks": (missing,)}, "No such file"),
            ({"disks": (taken,)}, f"lock on {taken.source.path}$"),
            ({"vgpus": (vgpu,)}, "not found|requires VFIO"),
        ):
            spec = rig.spec("second", **changes)
            with pytest.raises(HostError, match=reason):
                await started(hypervisor, spec)
            domain = await hypervisor.domain(spec.id)
            assert (domain.state, domain.vgpus) == ("off", spec.vgpus)

    async def test_a_disk_that_another_host_has_open_is_locked(self, hypervisor, neighbour, rig):
        disk = rig.disk(0)
        spec = await started(neighbour, rig.spec("web", disks=(disk,), tpm=True))
        other = await started(hypervisor, rig.spec("other"))

        with pytest.raises(DiskLocked, match=f"lock on {disk.source.path}$"):
            await started(hypervisor, spec)
        with pytest.raises(DiskLocked):
            await hypervisor.plug_disk(other.id, disk)

        await neighbour.cut_power(spec.id)
        assert await state_of(hypervisor, await started(hypervisor, spec)) == "running"

    async def test_a_full_disk_pauses_a_guest_until_a_retry_finds_room(self, hypervisor, rig):
        spec = await started(hypervisor, rig.spec_on_a_full_disk("web"))
        await is_paused_by(hypervisor, spec, "disk-full")
        await hypervisor.retry_writes(spec.id)
        await is_paused_by(hypervisor, spec, "disk-full")

        rig.stop_daemon()
        rig.make_room()
        rig.start_daemon()
        await is_paused_by(hypervisor, spec, "disk-full")
        await hypervisor.retry_writes(spec.id)
        await hypervisor.retry_writes(spec.id)
        assert await state_of(hypervisor, spec) == "running"

        rig.pause(spec)
        await hypervisor.retry_writes(spec.id)
        domain = await hypervisor.domain(spec.id)
        assert (domain.state, domain.pause) == ("paused", "operator")

    async def test_a_killed_guest_has_crashed_and_is_heard_of(self, hypervisor, rig, events):
        spec = await started(hypervisor, rig.spec("web"))
        await events.heard(spec.id)
        events.forget()

        rig.kill(spec)

        await events.heard(spec.id)
        assert await ended(hypervisor, spec) == "crashed"

    async def test_guests_outlive_the_daemon(self, hypervisor, rig, events):
        kept, killed, cut = [
            await started(hypervisor, rig.spec(name)) for name in ("kept", "killed", "cut")
        ]
        await hypervisor.cut_power(cut.id)

        rig.stop_daemon()
        rig.kill(killed)
        for call in (hypervisor.domains, hypervisor.capabilities, lambda: hypervisor.start(cut.id)):
            with pytest.raises(NotNow):
                await call()
        events.forget()
        rig.start_daemon()

        await events.heard(None)
        assert await ended(hypervisor, killed) == "crashed"
        assert await state_of(hypervisor, cut) == "crashed"
        assert await state_of(hypervisor, kept) == "running"
        events.forget()
        rig.pause(kept)
        await events.heard(kept.id)

    async def test_how_a_guest_ended_outlasts_the_daemon_and_the_host(self, hypervisor, rig):
        shut_down = await started(hypervisor, rig.spec("shut-down", disks=(rig.boot_disk(),)))
        killed, kept = [await started(hypervisor, rig.spec(name)) for name in ("killed", "kept")]
        await hypervisor.define(unstarted := rig.spec("unstarted"))
        await rig.booted(shut_down)
        await hypervisor.ask_to_stop(shut_down.id)
        rig.kill(killed)
        specs, states = (shut_down, killed, unstarted), ["off", "crashed", "off"]
        assert [await ended(hypervisor, spec) for spec in specs] == states

        rig.stop_daemon()
        rig.start_daemon()
        assert [await ended(hypervisor, spec) for spec in specs] == states

        rig.reboot_host()
        assert [await ended(hypervisor, spec) for spec in (*specs, kept)] == [*states, "crashed"]

    async def test_the_hosts_shutdown_is_told_from_a_guests_own(self, hypervisor, rig):
        spec = await started(hypervisor, rig.spec("web", disks=(rig.boot_disk(),)))
        await rig.booted(spec)

        rig.shut_down_guests()

        assert await state_of(hypervisor, spec) == "off"
        with pytest.raises(HostShuttingDown):
            await hypervisor.capabilities()
        rig.reboot_host()
        assert (await eventually(hypervisor.capabilities)).boot_id
        assert await state_of(hypervisor, spec) == "off"

    async def test_a_slot_takes_one_disk_while_the_domain_is_active(self, hypervisor, rig):
        disk = rig.disk(5)
        spec = await started(hypervisor, rig.spec("web"))

        await hypervisor.plug_disk(spec.id, disk)
        await hypervisor.plug_disk(spec.id, disk)
        await hypervisor.unplug_disk(spec.id, 6)
        with pytest.raises(HostError, match="another disk"):
            await hypervisor.plug_disk(spec.id, rig.disk(5))
        with pytest.raises(HostError, match="no disk"):
            await hypervisor.grow_disk(spec.id, 6, 64)
        assert (await hypervisor.domain(spec.id)).disks == {5: disk.serial}

        await hypervisor.cut_power(spec.id)
        assert (await hypervisor.domain(spec.id)).disks == {}, "its definition is as it was"
        with pytest.raises(NotNow):
            await hypervisor.plug_disk(spec.id, disk)
        with pytest.raises(NotNow):
            await hypervisor.grow_disk(spec.id, 5, 64)

    async def test_a_guest_obeys_only_while_it_runs(self, hypervisor, rig, events):
        boot, data = rig.boot_disk(), rig.disk(1)
        spec = await started(hypervisor, rig.spec("web", disks=(boot, data)))
        await rig.booted(spec)

        rig.pause(spec)
        await hypervisor.unplug_disk(spec.id, 1)
        await hypervisor.unplug_disk(spec.id, 1)
        await hypervisor.ask_to_stop(spec.id)
        domain = await hypervisor.domain(spec.id)
        assert (domain.state, domain.disks) == ("paused", {0: boot.serial, 1: data.serial})

        rig.resume(spec)
        while 1 in (await hypervisor.domain(spec.id)).disks:
            await events.heard(spec.id)
        assert await state_of(hypervisor, spec) == "running"

        await hypervisor.ask_to_stop(spec.id)
        assert await ended(hypervisor, spec) == "off"

        log, end = await hypervisor.console(spec.id, 0, 65536)
        assert end == len(log) > 10
        assert await hypervisor.console(spec.id, 4, 6) == (log[4:10], 10)
        assert await hypervisor.console(spec.id, end, 6) == (b"", end)
        assert await hypervisor.console(spec.id, end + 1, 6) == (log[:6], 6)
        await started(hypervisor, spec)
        assert await hypervisor.console(spec.id, 0, end) == (log, end)

        await hypervisor.cut_power(spec.id)
        await hypervisor.undefine(spec.id)
        assert await hypervisor.console(spec.id, end, 6) == (b"", 0)
