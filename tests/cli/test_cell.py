"""The real program against one real `moorage dev`. Each test has a host to itself."""

import hashlib
import json
import signal

import pytest

from tests.cli.program import Program
from tests.disks import mbr_disk

FLEET = """
hosts:
  - {name: cards, cpus: 16, memory_mib: 65536, gpus: [T4, T4]}
  - {name: power, cpus: 16, memory_mib: 65536}
  - {name: disks, cpus: 16, memory_mib: 65536, storage: [{name: local, size_gib: 100}]}
  - {name: inert, cpus: 16, memory_mib: 65536, inert: true}
  - {name: spare, cpus: 16, memory_mib: 65536}
"""
SMALL = "--vcpus 1 --memory 1GiB"


@pytest.fixture(scope="module")
def moorage(tmp_path_factory):
    program = Program("", tmp_path_factory.mktemp("cell"))
    program.write("fleet.yaml", FLEET)
    with (
        (program.folder / "dev.log").open("w+") as log,
        program.started("dev --fleet fleet.yaml --dir state --port 0", stderr=log) as dev,
    ):
        ready = dev.stdout.readline()
        assert ready.startswith("ready nats://"), (program.folder / "dev.log").read_text()
        program.env["MOORAGE_SERVER"] = ready.split()[1]
        yield program
        dev.terminate()
        assert dev.wait() == 0


def states(reply):
    return {instance["name"]: instance["state"] for instance in reply["instances"]}


def test_a_batch_takes_sibling_cards_or_nothing(moorage):
    create = "instance create web --vcpus 2 --memory 4GiB --gpu T4-4Q:4"

    refusal = moorage.error(f"{create} --count 3", 1)
    assert (refusal["code"], refusal["fits"]) == ("no_capacity", 2)
    assert states(moorage.json(f"{create} --count 2")) == {"web-1": "running", "web-2": "running"}
    assert len(moorage.json("sim inspect cards")["vgpus"]) == 8

    assert states(moorage.json("instance delete web-1")) == {"web-1": "deleted"}
    hosts = moorage.text("host list")
    assert "holds 4 x T4-4Q (100%)" in hosts
    assert "1 x T4 empty" in hosts
    assert "4 x T4-4{" in hosts
    assert "4 x T4-4Q for web-2" in moorage.text("host show cards")


def test_power_commands_print_the_states_reached(moorage):
    moorage.text(f"instance create app --count 2 {SMALL} --host power --label 'tier=[b]x[/b]'")

    stopped = moorage.json("instance stop --label 'tier=[b]x[/b]'")
    assert states(stopped) == {"app-1": "stopped", "app-2": "stopped"}
    started = moorage.json("instance start app-2")
    assert states(started) == {"app-2": "running"}
    assert started["seq"] > stopped["seq"]
    assert states(moorage.json("instance reboot app-2 --force")) == {"app-2": "running"}

    _, first, second = moorage.text("instance list --host power").splitlines()
    assert first.split()[:3] == ["app-1", "stopped", "power"]
    assert second.endswith("tier=[b]x[/b]")
    assert "app-2" in moorage.json("instance logs app-2")["text"]


def test_a_volume_outlives_its_instance(moorage):
    moorage.text(f"instance create db {SMALL} --host disks --disk 1GiB")
    volume = moorage.json("volume create data --size 2GiB --host disks")
    assert (volume["host"], volume["size_mib"], volume["state"]) == ("disks", 2048, "ready")

    disk = moorage.json("volume attach data@disks db")["disk"]
    assert f"{disk['pci']}  {disk['path']}" in moorage.text("instance show db")
    assert moorage.error("volume delete data", 1)["code"] == "conflict"
    assert moorage.json(f"volume resize {volume['id']} --size 3GiB")["size_mib"] == 3072
    assert moorage.json("volume detach data")["instance"] is None

    moorage.text("instance delete db")
    assert volume["id"] in moorage.text("volume show data")
    moorage.text("volume delete data")
    assert moorage.json("volume list") == []


def test_an_image_is_checked_unless_only_the_hosts_can_read_it(moorage):
    path = moorage.write("base.raw", mbr_disk())
    digest = hashlib.sha256(path.read_bytes()).hexdigest()

    assert digest in moorage.error(f"image add base base.raw --sha256 {'0' * 64}", 2)["message"]
    base = moorage.json(f"image add base base.raw --sha256 {digest.upper()} --os windows --tpm")
    assert (base["source"], base["os"], base["tpm"]) == (str(path), "windows", True)

    moorage.text(f"image add far far.qcow2 --sha256 {digest} --format qcow2 --size 10GiB")
    moorage.text("image delete base")
    assert [(each["name"], each["size_mib"]) for each in moorage.json("image list")] == [
        ("far", 10240)
    ]


def test_a_wait_tells_its_progress_and_ends_at_the_timeout(moorage):
    create = f"instance create slow {SMALL} --host inert"

    out, err = moorage.run(f"{create} --timeout 2.5s --json", 75)

    error = json.loads(out)["error"]
    assert error["code"] == "outcome_unknown"
    assert "waiting: slow is pending" in err
    again = moorage.json(f"{create} --no-wait --request-id {error['request_id']}")
    assert states(again) == {"slow": "pending"}


def test_a_cordoned_host_takes_nothing_new(moorage):
    assert moorage.json("host cordon spare")["cordoned"]
    assert "cordoned" in moorage.error(f"instance create x {SMALL} --host spare", 1)["message"]
    assert moorage.text("host uncordon spare") == "spare is not cordoned\n"


def test_a_second_cell_is_made_served_and_stopped(moorage):
    made = {"cell": "east", "created": True, "replicas": 1, "format": 2, "raised_from": None}
    assert moorage.json("--cell east init") == made

    with moorage.started("serve all --cell east") as services:
        assert services.stdout.readline() == "ready\n"
        assert moorage.json("host --cell east list") == []
        services.send_signal(signal.SIGINT)

        assert services.communicate()[0] == ""
        assert services.returncode == 0


def test_a_shared_folder_is_marked_once(offline):
    first = offline.json("agent mark-shared .")

    assert first["marker"] in offline.text("agent mark-shared .")
