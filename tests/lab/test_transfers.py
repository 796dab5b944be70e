"""The real `Transfers`, between two libvirt daemons."""

import asyncio
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from moorage.agent.domains import DomainNic
from moorage.agent.errors import HostError, NotNow
from moorage.agent.hypervisor.downloads import RANGE_BYTES
from moorage.agent.hypervisor.driver import LibvirtHypervisor
from moorage.agent.storage.copying import describe
from moorage.agent.transfers.port import LibvirtTransfers
from moorage.domain.sizes import MIB
from moorage.domain.storage.volumes import VolumeStatus
from tests.agent.hypervisor.contract import eventually, started, state_of
from tests.agent.storage.rig import created, host_storage, new_id, pool, write_plugin
from tests.lab.hosts import BRIDGE
from tests.lab.test_storage import ATTACH, DATA, DETACH, image_of, reboot, run, seen_by_guest

POOLS = {
    "overlay": {"format": "qcow2"},
    "raw": {"format": "raw"},
    "directory": {"format": "qcow2", "plugin": "mkdir"},
    "device": {"plugin": "loop"},
}


def wanted():
    return True


class Side:
    """One host's end of a move."""

    def __init__(self, name, host, scratch, kind="raw", bridge=BRIDGE, **settings):
        if kind == "device" and not os.access("/dev/loop-control", os.W_OK):
            pytest.skip("this user cannot set up loop devices")
        self.host, self.root, self.pool = host, scratch / name, f"{name}/local"
        self.root.mkdir(0o755)
        write_plugin(self.root)
        write_plugin(self.root, "loop", create=ATTACH, delete=DETACH)
        self.storage = host_storage(self.root, pool(self.root, **POOLS[kind]), host=name)
        self.hypervisor = LibvirtHypervisor(
            replace(host.settings, **settings), self.root / "state", {"lab": bridge}
        )
        self.transfers = LibvirtTransfers(self.hypervisor, self.storage, pulse_s=0.02)

    def copy_of(self, volume):
        return replace(volume, pool=self.pool, status=VolumeStatus())

    async def fetch(self, source, manifest, volume, pulse=wanted, id="web"):
        copy = self.copy_of(volume)
        stored = await self.transfers.fetch(id, source.host.uri, manifest, (copy,), copy.id, pulse)
        return replace(copy, status=VolumeStatus(stored[copy.id]))

    def volume_files(self):
        return list((self.root / "local/volumes").iterdir())


@pytest.fixture
def sides(lab_host, root_lab_host, scratch):
    def make(source="raw", target="raw", **settings):
        return (
            Side("old", lab_host, scratch, source, **settings),
            Side("new", root_lab_host, scratch, target),
        )

    yield make
    reboot(scratch / "old")
    reboot(scratch / "new")


@pytest.mark.parametrize("target", POOLS)
@pytest.mark.parametrize("source", POOLS)
async def test_a_volume_moves_between_any_two_kinds_of_pool(sides, scratch, source, target):
    old, new = sides(source, target)
    id, boot = new_id(), await created(old.storage, old.pool, image=image_of(scratch, "qcow2"))
    Path(boot.image.source).unlink()
    disk = await old.storage.open(boot)
    run("qemu-io", "-f", disk.format, "-c", "write -P 7 5M 4k", disk.path)
    files = await old.storage.ensure_guest_files(id, "web", (boot,), boot, None)
    Path(files.folder, "nvram.fd").write_bytes(b"variables")
    expected = (DATA.ljust(5 * MIB, b"\0") + b"\7" * 4096).ljust(8 * MIB, b"\0")

    manifest = await old.transfers.pack(id, (boot,), files, wanted)
    for _ in range(2):
        copy = await new.fetch(old, manifest, boot, id=id)
    await old.storage.delete(boot)

    assert (old.volume_files(), old.host.holdings()) == ([], [])
    assert list(old.root.glob("state-old/plugin-volumes/*/*")) == []
    disk = await new.storage.open(copy)
    assert seen_by_guest(scratch, disk) == expected
    assert copy.status.stored == await new.storage.create(copy)
    assert (disk.backing is not None) == (source == "overlay" and target in ("overlay", "raw"))
    if disk.backing:
        assert Path(disk.backing.path).samefile(new.root / "local/images" / boot.image.sha256)
    files = await new.storage.ensure_guest_files(id, "web", (copy,), copy, None)
    assert Path(files.folder, "nvram.fd").read_bytes() == b"variables"
    await new.storage.grow(replace(copy, size_mib=16), in_use=False)
    assert seen_by_guest(scratch, disk) == expected.ljust(16 * MIB, b"\0")
    await new.storage.delete(copy)
    assert new.volume_files() == []


async def test_a_large_thin_disk_stays_thin(sides):
    old, new = sides()
    volume = await created(old.storage, old.pool, size_mib=8192)
    marks = (0, RANGE_BYTES - 2, 5 * RANGE_BYTES, 8192 * MIB - 4)
    with Path((await old.storage.open(volume)).path).open("r+b") as file:
        for at in marks:
            os.pwrite(file.fileno(), b"mark", at)

    copy = await new.fetch(old, await old.transfers.pack("web", (volume,), None, wanted), volume)

    with Path((await new.storage.open(copy)).path).open("rb") as file:
        assert [os.pread(file.fileno(), 4, at) for at in marks] == [b"mark"] * 4
        assert os.fstat(file.fileno()).st_blocks * 512 < 8 * MIB


async def test_a_raw_disk_that_looks_like_qcow2_is_only_bytes(sides, scratch):
    old, new = sides()
    volume = await created(old.storage, old.pool)
    absent = ("-u", "-F", "raw", "-b", scratch / "absent")
    run("qemu-img", "create", "-f", "qcow2", *absent, scratch / "nested", "1G")
    data = (scratch / "nested").read_bytes().ljust(8 * MIB, b"\0")
    Path((await old.storage.open(volume)).path).write_bytes(data)

    copy = await new.fetch(old, await old.transfers.pack("web", (volume,), None, wanted), volume)

    assert seen_by_guest(scratch, await new.storage.open(copy)) == data


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ("backing_file=../other/disk.raw,backing_fmt=raw", "other than its own base"),
        ("backing_file=base.raw,backing_fmt=vmdk", "other than its own base"),
        ("backing_file=base.raw,backing_fmt=raw,data_file={scratch}/data", "external data file"),
    ],
)
async def test_an_overlay_that_refers_to_another_file_is_refused(sides, scratch, options, fault):
    old, new = sides("overlay", "overlay")
    volume = await created(old.storage, old.pool, image=image_of(scratch, "raw"))
    disk = (await old.storage.open(volume)).path
    run("qemu-img", "create", "-uf", "qcow2", "-o", options.format(scratch=scratch), disk, "8M")

    with pytest.raises(HostError, match=fault):
        await new.fetch(old, await old.transfers.pack("web", (volume,), None, wanted), volume)

    assert new.volume_files() == []


async def test_a_fetch_that_fails_leaves_nothing_on_either_host(sides):
    old, new = sides()
    volume = await created(old.storage, old.pool, size_mib=2**18)
    disk = Path((await old.storage.open(volume)).path)
    manifest = await old.transfers.pack("web", (volume,), None, wanted)
    with pytest.raises(HostError, match="no longer wanted"):
        await new.fetch(old, manifest, volume, pulse=lambda: False)

    os.truncate(disk, MIB)
    with pytest.raises(HostError, match="not the size that it was"):
        await new.fetch(old, manifest, volume)

    manifest.volumes[volume.id] = replace(manifest.volumes[volume.id], disk=describe(disk, wanted))
    disk.write_bytes(b"rot".ljust(MIB, b"\0"))
    with pytest.raises(HostError, match="is corrupt"):
        await new.fetch(old, manifest, volume)
    assert old.host.holdings() == []

    await new.transfers.probe(old.host.uri)
    old.host.stop_daemon()
    for call in (new.transfers.probe(old.host.uri), new.fetch(old, manifest, volume)):
        with pytest.raises(HostError, match="cannot be reached"):
            await call
    assert new.volume_files() == []


async def test_an_address_that_is_not_one_is_never_tried(sides):
    old, _ = sides(address="qemu+tls://old/system")

    with pytest.raises(HostError, match="must be like"):
        await old.transfers.probe("")
    with pytest.raises(HostError, match="which is this machine"):
        await old.transfers.probe(old.host.uri)


async def prepared(old, new, rig, **changes):
    """A guest on `old`. `new` has the pool at another path, and a folder of its own for it."""
    disk, mount = rig.boot_disk(), rig.folder / "mount"
    mount.symlink_to(rig.folder)
    nics = (DomainNic("lab", "02:00:00:00:00:0a"),)
    spec = await started(old.hypervisor, rig.spec("web", disks=(disk,), nics=nics, **changes))
    source = replace(disk.source, path=str(mount / disk.serial))
    there = replace(spec, disks=(replace(disk, source=source),), files=rig.spec("web").files)
    return there, await new.transfers.target_paths(there)


async def test_a_running_guest_takes_the_other_hosts_paths_and_bridge(sides, rig, scratch):
    old, new = sides()
    new = Side("other", new.host, scratch, bridge="br-other")
    new.host.run("ip", "link", "add", "br-other", "type", "bridge")
    spec, paths = await prepared(old, new, rig, firmware="uefi", tpm=True)

    await old.transfers.migrate(spec.id, new.host.uri, paths, wanted)

    assert await state_of(old.hypervisor, spec) == "off"
    assert await state_of(new.hypervisor, spec) == "running"
    assert (await old.hypervisor.domain(spec.id)).migrated
    assert not (await new.hypervisor.domain(spec.id)).migrated
    assert not any([await side.transfers.is_migrating(spec.id) for side in (old, new)])
    with new.host.domain(spec.id) as domain:
        assert (domain.isPersistent(), domain.autostart()) == (1, 0)
        xml = domain.XMLDesc()
    for part in ("br-other", spec.disks[0].source.path, spec.files.folder, str(new.root)):
        assert part in xml
    assert str(old.root) not in xml
    await old.hypervisor.undefine(spec.id)
    assert old.host.holdings() == []
    assert Path(spec.files.folder, "tpm/tpm2/tpm2-00.permall").stat().st_size
    new.host.run("ip", "link", "delete", "br-other")


async def test_a_migration_that_fails_on_arrival_spares_the_tpm_state_that_both_hosts_see(
    sides, rig
):
    old, new = sides()
    spec = await started(old.hypervisor, rig.spec("web", tpm=True))
    paths = await new.transfers.target_paths(spec)

    # The first swtpm keeps its lock, since libvirt does not take the folder for a shared one.
    with pytest.raises(HostError):
        await old.transfers.migrate(spec.id, new.host.uri, paths, wanted)
    await new.hypervisor.undefine(spec.id)

    assert await state_of(old.hypervisor, spec) == "running"
    assert Path(spec.files.folder, "tpm/tpm2/tpm2-00.permall").stat().st_size
    assert new.host.holdings() == []


async def test_libvirt_is_not_overruled_unless_the_operator_says_so(sides, rig):
    old, new = sides(unsafe_migration=False)
    spec, paths = await prepared(old, new, rig)

    with pytest.raises(HostError, match=r"set libvirt\.unsafe_migration"):
        await old.transfers.migrate(spec.id, new.host.uri, paths, wanted)

    assert await state_of(old.hypervisor, spec) == "running"


async def test_a_migration_holds_off_other_operations_until_it_is_called_off(sides, rig, scratch):
    old, new = sides()
    spec, paths = await prepared(old, new, rig)
    await slow_down(old, spec)
    pulses, verdict = [], True

    def pulse():
        pulses.append(verdict)
        return verdict

    moving = asyncio.create_task(old.transfers.migrate(spec.id, new.host.uri, paths, pulse))

    async def under_way():
        return pulses or moving.done()

    await eventually(under_way)
    restarted = Side("restarted", old.host, scratch)
    assert all([await side.transfers.is_migrating(spec.id) for side in (old, new, restarted)])
    # libvirt waits 30 s for the domain's lock.
    with pytest.raises(NotNow, match="the domain is busy"):
        await old.hypervisor.plug_disk(spec.id, rig.disk(1))
    verdict = False

    with pytest.raises(HostError, match="no longer wanted"):
        await moving
    assert await state_of(old.hypervisor, spec) == "running"
    assert not await old.transfers.is_migrating(spec.id)
    assert await new.hypervisor.domain(spec.id) is None
    await old.hypervisor.plug_disk(spec.id, rig.disk(1))


async def slow_down(old, spec):
    """Once booted, it has enough in memory to take over a minute at 1 MiB/s."""

    async def booted():
        return b"READY" in (await old.hypervisor.console(spec.id, 0, MIB))[0]

    await eventually(booted)
    with old.host.domain(spec.id) as domain:
        domain.migrateSetMaxSpeed(1)
