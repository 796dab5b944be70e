import io
from pathlib import Path

import pycdlib
import pytest
import yaml

from moorage.agent.domains import SeedFacts
from moorage.agent.errors import HostError
from moorage.messages.reports import CloudInit, DesiredNic
from tests.agent.storage.rig import created, host_storage, new_id


def files_in_seed(path):
    iso, contents = pycdlib.PyCdlib(), {}
    iso.open(path)
    assert iso.pvd.volume_identifier.strip() == b"cidata"
    _, _, names = next(iso.walk(rr_path="/"))
    for name in names:
        linux, windows = io.BytesIO(), io.BytesIO()
        iso.get_file_from_iso_fp(linux, rr_path=f"/{name}")
        iso.get_file_from_iso_fp(windows, joliet_path=f"/{name}")
        assert linux.getvalue() == windows.getvalue()
        contents[name] = linux.getvalue()
    iso.close()
    return contents


@pytest.mark.parametrize("user_data", ["\ufeff#cloud-config\r\nnote: é ⚓\0", None])
async def test_seed_holds_exactly_what_the_user_gave(tmp_path, user_data):
    id, keys = new_id(), ["ssh-ed25519 AAAA ann: #1 'laptop'", f"ssh-rsa {'B' * 700} zoë"]

    files = await host_storage(tmp_path).ensure_guest_files(
        id, "no", (), None, CloudInit(user_data, tuple(keys))
    )

    seed = files_in_seed(files.seed)
    meta = yaml.safe_load(seed.pop("meta-data"))
    assert meta == {"instance-id": id, "local-hostname": "no", "public-keys": keys}
    assert seed == {"user-data": (user_data or "").encode()}


async def test_seed_asks_for_dhcp_on_each_nic_and_routes_and_waits_by_the_first(tmp_path):
    # Unquoted, YAML would take the first for a number in base 60.
    storage, id, macs = host_storage(tmp_path), new_id(), ("52:54:00:12:34:56", "02:00:00:00:00:0a")

    files = await storage.ensure_guest_files(
        id,
        "web",
        (),
        None,
        CloudInit(),
        facts=SeedFacts(nics=tuple(DesiredNic("lan", mac) for mac in macs)),
    )

    first, second = (
        {"match": {"macaddress": mac}, "dhcp4": True, "dhcp4-overrides": {"route-metric": metric}}
        for mac, metric in zip(macs, (100, 200), strict=True)
    )
    assert yaml.safe_load(files_in_seed(files.seed)["network-config"]) == {
        "version": 2,
        "ethernets": {"eth0": first, "eth1": second | {"optional": True}},
    }
    assert await storage.read_seed(id) == CloudInit()


@pytest.mark.parametrize(
    ("given", "vendor_data"),
    [(CloudInit(), {"users": [[]]}), (CloudInit("#cloud-config"), None)],
)
async def test_seed_with_no_way_in_leaves_the_guests_users_alone(tmp_path, given, vendor_data):
    files = await host_storage(tmp_path).ensure_guest_files(new_id(), "web", (), None, given)

    assert yaml.safe_load(files_in_seed(files.seed).get("vendor-data", "")) == vendor_data


async def test_firmware_state_moves_with_the_boot_disk_even_if_a_move_fails(tmp_path, monkeypatch):
    storage, id = host_storage(tmp_path), new_id()
    disks = old, new = await created(storage), await created(storage)
    before = Path((await storage.ensure_guest_files(id, "web", disks, old, None)).folder)
    (before / "tpm").mkdir(0o700)
    (before / "tpm" / "state").write_bytes(b"keys")
    with monkeypatch.context() as broken, pytest.raises(HostError, match="cannot run cp"):
        broken.setenv("PATH", str(tmp_path))
        await storage.ensure_guest_files(id, "web", disks, new, None)

    after = Path((await storage.ensure_guest_files(id, "web", disks, new, None)).folder)

    assert after.parent == Path((await storage.open(new)).path).parent
    assert (after / "tpm" / "state").read_bytes() == b"keys"
    assert (after / "tpm").stat().st_mode & 0o777 == 0o700
    assert [path.name for path in before.parent.iterdir()] == ["disk.raw"]
