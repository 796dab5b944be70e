import threading

import pytest

from moorage.access.folder import create_folder, open_folder
from moorage.access.roster import parse_nodes
from moorage.agent.config import AgentConfig
from moorage.agent.ports import Capabilities
from moorage.agent.storage.folders import PoolFolder, mark_shared
from moorage.bus.credentials import read_credentials
from moorage.cli.commands.doctor import host
from moorage.cli.commands.doctor.hypervisor import judge
from moorage.config.documents import convert
from tests.agent.gpus.trees import Tree, a10


class Machine:
    """A host that is only a folder, and has no libvirtd."""

    def __init__(self, root):
        self.root = root
        self.sysfs = Tree(root / "sys")
        self.sysfs.root.mkdir()
        self.mounts = self.make("proc") / "mounts"
        self.mounts.write_text("/dev/sda1 / ext4 rw 0 0\n")

    def make(self, path):
        (self.root / path).mkdir(parents=True)
        return self.root / path

    def config(self, **keys):
        uri = f"qemu+unix:///system?socket={self.root}/absent"
        usual = {"name": "gpu-1", "state_dir": f"{self.root}/state", "libvirt": {"uri": uri}}
        return convert(usual | keys, AgentConfig)

    async def finds(self, check, credentials=None, **keys):
        def locate():
            return "nats://127.0.0.1", "east", credentials and read_credentials(credentials)

        before = sorted(self.root.rglob("*"))
        findings = await host.check_host(self.config(**keys), locate, self.root, None)
        assert sorted(self.root.rglob("*")) == before
        assert all(each.cure for each in findings if each.level != "ok")
        return [f"{each.level}: {each.message}" for each in findings if each.check == check]

    async def levels(self, check, **keys):
        return [line.partition(":")[0] for line in await self.finds(check, **keys)]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


async def test_without_libvirt_what_only_it_knows_is_unknown(machine):
    assert await machine.levels("libvirt") == await machine.levels("kvm") == ["error"]
    machine.make("dev/kvm")
    for check in ("kvm", "firmware", "swtpm", "apparmor", "move-address"):
        assert await machine.levels(check) == ["unknown"]


@pytest.mark.parametrize(
    ("version", "features", "levels"),
    [
        ("10.0.0", ("uefi", "secure-boot", "tpm"), ["ok", "ok", "ok", "ok"]),
        ("9.0.0", ("uefi",), ["ok", "ok", "warning", "warning"]),
        ("8.10.0", ("bios", "tpm"), ["error", "ok", "error", "ok"]),
    ],
)
def test_what_libvirt_offers_is_judged(machine, version, features, levels):
    attributes = {"libvirt.version": version, "qemu.version": "7.2.0"}
    offered = Capabilities(
        cpus=1,
        memory_mib=1,
        machines=(),
        features=features,
        networks=(),
        attributes=attributes,
        boot_id="",
    )

    assert [each.level for each in judge(machine.config(), offered)] == levels


async def test_cards_need_their_driver_and_an_iommu(machine):
    assert await machine.levels("iommu") == ["ok"]
    machine.sysfs.gpu("0000:3b:00.0", driver="nouveau")
    machine.sysfs.gpu("0000:5e:00.0", driver="nvidia")
    machine.sysfs.parent("0000:5e:00.0", a10())

    assert await machine.levels("iommu") == ["error"]
    lost, well = await machine.finds("cards")
    assert lost.startswith("error: 0000:3b:00.0 is not offered: its driver is nouveau")
    assert well == "ok: 1 card: A10"
    assert await machine.levels("cards", gpus={"exclude_cards": ["0000:3b:00.0"]}) == ["ok"]
    machine.make("sys/kernel/iommu_groups/0")
    assert await machine.levels("iommu") == ["ok"]


async def test_libvirt_guests_must_shut_guests_down_and_start_none(machine):
    async def says(words):
        (finding,) = await machine.finds("libvirt-guests")
        return finding.startswith(words)

    assert await says("unknown")
    machine.make("run/systemd/system")
    assert await says("error: it is not enabled")
    wants = machine.make("etc/systemd/system/multi-user.target.wants")
    (wants / "libvirt-guests.service").symlink_to("../absent")
    assert await says("error: it is not started")
    (machine.make("run/systemd/units") / "invocation:libvirt-guests.service").symlink_to("0f")
    assert await says("error: ON_BOOT=start")
    script = machine.make("usr/lib/libvirt") / "libvirt-guests.sh"
    script.write_text('ON_BOOT="ignore"\nON_SHUTDOWN="shutdown"\nPARALLEL_SHUTDOWN=0\n')
    assert await says("warning: it shuts guests down one after another")
    own = machine.make("etc/default") / "libvirt-guests"
    own.write_text("#ON_BOOT=start\nPARALLEL_SHUTDOWN=20\n")
    assert await says("ok")
    own.write_text("ON_SHUTDOWN=shutdown\n ON_SHUTDOWN='suspend' # faster\n")
    assert await says("error: it saves guests")
    (wants.parent / "libvirt-guests.service").symlink_to("/dev/null")
    assert await says("error: it is not enabled")


async def test_a_network_needs_a_bridge(machine):
    machine.make("sys/class/net/br0/bridge")
    machine.make("sys/class/net/eth0")

    assert await machine.levels("bridge", networks={"a": "br0", "b": "eth0"}) == ["ok", "error"]
    (machine.make("proc/sys/net/bridge") / "bridge-nf-call-iptables").write_text("1\n")
    assert await machine.levels("bridge", networks={"a": "br0"}) == ["ok", "warning"]


async def test_pools_are_judged_as_the_agent_would_and_left_alone(machine):
    def pool(name, **keys):
        return {"name": name, "path": f"{machine.root}/{name}", "format": "raw"} | keys

    storage = [
        pool("new", headroom_percent=0),
        pool("unmounted", shared=True),
        pool("marked"),
        pool("emptied"),
        pool("lvm", plugin="lvm"),
        pool("damaged", shared=True),
    ]
    keys = {"storage": storage, "plugin_dir": str(machine.root)}
    mark_shared(machine.make("marked"))
    (machine.make("damaged") / ".moorage-shared").write_text("?")
    emptied = PoolFolder("gpu-1", machine.config(**keys).pools[3], machine.root / "state")
    emptied.reach()
    emptied.volumes.rmdir()

    new, *faults = await machine.finds("pool", **keys)

    assert new.startswith("ok: new")
    causes = ("has no marker", "marked as shared", "has gone", "no executable lvm", "is damaged")
    for fault, cause in zip(faults, causes, strict=True):
        assert fault.startswith("error") and cause in fault


@pytest.mark.parametrize(
    ("mounted", "levels"),
    [
        ("nfs4 rw,vers=4.2,hard,local_lock=none", ["ok"]),
        ("nfs rw,vers=3,hard,mountvers=3,local_lock=none", ["error"]),
        ("nfs rw,vers=3,nolock,local_lock=all", ["warning"]),
        ("ceph rw", []),
    ],
)
async def test_a_shared_pool_on_nfs_needs_version_4(machine, mounted, levels):
    share, point = machine.make("my share"), f"{machine.root}/my\\040share"
    (machine.root / "link").symlink_to(share)
    machine.mounts.write_text(
        f"/dev/sda1 / ext4 rw 0 0\nsystemd-1 {point} autofs rw 0 0\n"
        f"filer:/vms {point} {mounted} 0 0\nold:/x {point}d nfs vers=3 0 0\n"
    )
    storage = [{"name": "nfs", "path": f"{machine.root}/link/pool", "shared": True}]

    assert await machine.levels("nfs", storage=storage) == levels


async def test_check_that_hangs_holds_up_no_other(machine, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(host, "check_pool", lambda *_: released.wait() and ())
    monkeypatch.setattr(host, "LIMIT_S", 0.05)

    assert await machine.finds("pool") == ["error: no answer within 0.05 s"]
    released.set()


async def test_credentials_must_be_private_and_this_hosts_own(machine):
    create_folder(machine.root / "access", "east", parse_nodes(["127.0.0.1"]), "/store")
    with open_folder(machine.root / "access") as folder:
        file = folder.file_of(folder.add("agent", "gpu-1"))

    assert await machine.levels("agent-credentials", credentials=file) == ["ok"]
    assert await machine.levels("agent-credentials", credentials=file, name="gpu-2") == ["error"]
    file.chmod(0o644)
    assert "chmod 600" in (await machine.finds("agent-credentials", credentials=file))[0]
