"""Instances with vGPUs, from the command line down to the kernel's mediated devices."""

import tempfile
from pathlib import Path
from xml.etree.ElementTree import fromstring

import libvirt
import pytest

from tests.lab.cell import running_lab_cell

CARD = Path("/sys/class/mdev_bus/mdpy/mdev_supported_types/mdpy-vga")
TWIN = {"sharing": "pooled", "capacity": 4, "profiles": {"mdpy-vga": {"size": 1}}}
"""The card mdpz. It is cordoned until the last test."""
CREATE = "instance create web --vcpus 1 --memory 64MiB --firmware bios --gpu mdpy-vga:2"

# A boot sector that counts its boots on its own disk, and says the count on the serial port.
COUNTING_BOOTS = bytes.fromhex(
    "31c0 8ed8 8ec0"  # xor ax, ax; mov ds, ax; mov es, ax
    "fe06007d"  # inc byte [0x7d00]
    "b80103 bb007c b90100 30f6 cd13"  # The BIOS writes this sector back to the boot drive.
    "baf803 b023 ee a0007d ee"  # '#' and the count go to COM1.
    "f4 ebfd"  # hlt, for ever
)
BOOT_SECTOR = (COUNTING_BOOTS.ljust(256, b"\0") + b"0").ljust(510, b"\0") + b"\x55\xaa"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    # QEMU opens disks and seeds with O_DIRECT, which only /share has on this host.
    with (
        tempfile.TemporaryDirectory(dir="/share") as pool,
        tempfile.TemporaryDirectory(dir="/share") as state_dir,
        running_lab_cell(tmp_path_factory.mktemp("cell")) as cell,
    ):
        storage = [{"name": "local", "path": pool, "format": "raw", "headroom_percent": 0}]
        # Under emulation the agent may stand still for longer than six ordinary beats.
        cell.add_host(
            "gpu-1",
            heartbeat_s=60,
            stop_grace_s=1,
            state_dir=state_dir,
            storage=storage,
            image_folders=[str(cell.folder)],
            gpus={"models": {"mdpy": TWIN}},
        )
        image = cell.write("counter.raw", BOOT_SECTOR.ljust(1 << 20, b"\0"))
        cell.run(f"image add counter {image} --format raw")
        cell.run("host cordon gpu-1 --card mdpz")
        yield cell


def available_instances():
    return int((CARD / "available_instances").read_text())


def domains():
    """Whether each is running, and the mdevs that it holds."""
    return {
        domain.UUIDString(): (
            domain.state()[0] == libvirt.VIR_DOMAIN_RUNNING,
            [
                address.get("uuid")
                for address in fromstring(domain.XMLDesc()).findall("*/hostdev/source/address")
            ],
        )
        for domain in libvirt.open("qemu:///system").listAllDomains()
    }


def test_a_batch_fills_a_card_and_gives_it_back(cell):
    assert available_instances() == 4

    refusal = cell.error(f"{CREATE} --count 3", status=1)
    assert (refusal["code"], refusal["fits"]) == ("no_capacity", 2)
    assert (available_instances(), domains()) == (4, {})

    batch = cell.json(f"{CREATE} --count 2")["instances"]
    assert [(member["name"], member["state"], member["gpus"]) for member in batch] == [
        (name, "running", [{"card": "mdpy", "profile": "mdpy-vga"}] * 2)
        for name in ("web-1", "web-2")
    ]
    held = domains()
    assert {id: (running, len(mdevs)) for id, (running, mdevs) in held.items()} == {
        member["id"]: (True, 2) for member in batch
    }
    assert sorted(mdev for _, mdevs in held.values() for mdev in mdevs) == sorted(
        device.name for device in (CARD / "devices").iterdir()
    )
    assert available_instances() == 0

    cell.run("instance delete web-1 web-2")
    assert (available_instances(), domains()) == (4, {})


def test_a_guest_is_evicted_for_another_project_and_runs_again_on_its_disk(cell):
    def running():
        return {id: len(mdevs) for id, (is_running, mdevs) in domains().items() if is_running}

    def has_booted(times):
        cell.until("instance logs job --project lab", lambda log: f"#{times}" in log["text"])

    cell.run("project create class --share mdpy=2")
    cell.run("project create lab --min-run 0s")
    create = "instance create --vcpus 1 --memory 64MiB --firmware bios"
    borrow = "job --project lab --gpu mdpy-vga:2 --image counter --preemptible"
    (job,) = cell.json(f"{create} {borrow}")["instances"]
    has_booted(1)
    assert running() == {job["id"]: 2}

    (desk,) = cell.json(f"{create} desk --project class --gpu mdpy-vga:3")["instances"]

    assert (running(), available_instances()) == ({desk["id"]: 3}, 1)
    (waiting,) = cell.json("queue")
    assert waiting["name"] == "job" and "evicted" in waiting["detail"]

    cell.run("instance delete desk --project class")

    has_booted(2)
    assert running() == {job["id"]: 2}
    cell.run("instance delete job --project lab")
    assert (available_instances(), domains()) == (4, {})


def test_a_guest_moves_to_another_card_to_make_room_for_a_larger_one(cell):
    def held(card):
        return len(list(Path("/sys/class/mdev_bus", card).glob("mdev_supported_types/*/devices/*")))

    def has_booted(times):
        cell.until("instance logs desk --project lab", lambda log: f"#{times}" in log["text"])

    create = "instance create --vcpus 1 --memory 64MiB --firmware bios --project lab"
    cell.run("project delete class")
    cell.run(f"{create} desk --gpu mdpy-vga --image counter --restartable")
    cell.run("host uncordon gpu-1 --card mdpz")
    cell.run("host cordon gpu-1 --card mdpy")
    cell.run(f"{create} other --gpu mdpy-vga")
    cell.run("host uncordon gpu-1 --card mdpy")
    has_booted(1)
    assert (held("mdpy"), held("mdpz")) == (1, 1)

    batch = cell.json(f"{create} large --gpu mdpy-vga:4 --gpu-policy same-card --make-room")

    assert [(each["instance"], each["to"]) for each in batch["moves"]] == [("lab/desk", "gpu-1")]
    assert batch["instances"][0]["state"] == "running"
    has_booted(2)
    assert (held("mdpy"), held("mdpz")) == (4, 2)
    assert sorted(len(mdevs) for is_running, mdevs in domains().values() if is_running) == [1, 1, 4]
    cell.run("instance delete desk other large --project lab")
    assert (available_instances(), domains()) == (4, {})
