"""One story, in order: each test goes on from where the last one left the machines."""

import json
import re
import time

import pytest

from tests.containers.machine import until
from tests.lab.certificates import uri_for
from tests.lab.rig import guest_said

pytestmark = pytest.mark.timeout(1800)

ACCESS = "/srv/moorage/access"
LEASE_S = 90
TOKEN = r"moorage_[\w-]{43}"


def booted(site, instance, times=1):
    """Its console, once the guest has come up that often on its present host."""

    def is_up(console):
        return len(guest_said(console["text"], "READY")) >= times

    return site.control.once(f"instance logs {instance}", is_up)["text"]


def last(console, word):
    return guest_said(console, word)[-1]


def tpm_resets(console):
    return int(last(console, "TPM").removeprefix("2 resets="))


def host_of(site, instance):
    return site.hosts[site.control.moorage(f"instance show {instance}")["host"]]


def usable(site, name):
    site.control.once(f"host show {name}", lambda it: it["state"] == "ready" and not it["problem"])


def test_one_command_starts_the_cell_and_a_repeat_leaves_it_alone(site):
    said = site.follow(1)

    assert "build the image" in said and "0 errors" in said and re.search(TOKEN, said)
    started = {name: each["State"]["StartedAt"] for name, each in site.control.containers().items()}
    again = site.follow(1)
    assert not re.search(TOKEN, again) and "build" not in again
    del started["init"]
    assert all(
        site.control.containers()[n]["State"]["StartedAt"] == at for n, at in started.items()
    )
    assert "control.example:4222" in site.control.attempt("deploy/start other.example").stderr


def test_joining_stops_at_the_operators_settings_and_changes_nothing(site):
    host = site.hosts["gpu-1"]
    site.control.shell('scp "$(moorage access invite gpu-1)" gpu-1:')
    host.shell("mkdir -p /etc/pki/CA && echo mine >/etc/pki/CA/cacert.pem")

    refused = host.attempt("deploy/join ~/gpu-1.json")

    assert refused.returncode == 1 and "--overwrite" in refused.stderr
    assert "! replace /etc/pki/CA/cacert.pem" in refused.stdout
    assert host.shell("find /etc/pki /etc/moorage -type f 2>/dev/null | xargs cat || :") == "mine\n"
    host.shell("rm /etc/pki/CA/cacert.pem")


def test_one_command_on_each_side_joins_a_host_and_a_repeat_changes_nothing(site):
    for said in site.follow_on_each_host(2):
        assert "install libvirt-daemon-system" in said and "0 errors, 0 warnings, 0 unknown" in said

    assert "nothing needs to change" in site.follow(2, "gpu-2")
    for name, host in site.hosts.items():
        usable(site, name)
        assert host.findings()["apparmor"].startswith("ok: it confines guests")


def test_a_guest_with_a_tpm_starts_under_apparmor_and_its_console_is_read(site):
    site.follow(3)

    assert tpm_resets(booted(site, "web")) > 0
    id = site.control.moorage("instance show web")["id"]
    for program in ("qemu-system-x86", "swtpm"):
        label = host_of(site, "web").shell(f"cat /proc/$(pgrep -nx {program})/attr/current")
        assert label.strip() == f"libvirt-{id} (enforce)"


def test_joining_again_mends_a_host_and_leaves_its_guest_running(site):
    host = host_of(site, "web")
    qemu = host.shell("pgrep -x qemu-system-x86")
    host.shell("systemctl disable --quiet libvirt-guests && rm /etc/pki/libvirt/servercert.pem")
    assert host.findings()["libvirt-guests"].startswith("error")

    said = site.follow(2, host.name)

    assert "restart libvirtd" in said and "enable and start libvirt-guests" in said
    assert host.shell("pgrep -x qemu-system-x86") == qemu


def test_a_reboot_shuts_the_guest_down_and_it_returns_with_its_tpm_state(site):
    host, before = host_of(site, "web"), booted(site, "web")

    host.reboot()

    usable(site, host.name)
    console = booted(site, "web", times=2)
    assert "Power down" in console and "Power down" not in before
    assert tpm_resets(console) == tpm_resets(before) + 1
    assert site.control.moorage("instance show web")["state"] == "running"
    # The agent was there to see the guest go, and was stopped only afterwards.
    units = "-u libvirt-guests -u moorage-agent"
    journal = host.shell(f"journalctl --boot=-1 --output=cat {units}")
    assert journal.index("Stopped libvirt-guests") < journal.index("Stopping moorage-agent")


def test_the_guest_moves_over_tls_with_no_other_set_up(site):
    old, before = host_of(site, "web"), booted(site, "web")

    site.control.moorage("instance move web")

    assert host_of(site, "web") is not old
    assert tpm_resets(booted(site, "web")) == tpm_resets(before) + 1
    until(lambda: not old.shell("ls /etc/apparmor.d/libvirt | grep ^libvirt- || :"), 3)
    site.control.moorage("instance delete web")


def test_a_guest_on_nfs_moves_live(site):
    site.serve_nfs()
    site.follow_on_each_host(4)
    for name, host in site.hosts.items():
        usable(site, name)
        assert host.findings()["nfs"].startswith("ok: nfs: /mnt/volumes is on NFSv4")
    (user_data := site.control.folder / "user-data").write_text("#cloud-config\n# lab-marks\n")
    site.control.moorage(
        "instance create db --vcpus 1 --memory 256MiB --image debian --storage nfs --host gpu-1 "
        f"--user-data {user_data}"
    )
    booted(site, "db")

    site.control.moorage("instance move db --live")

    assert host_of(site, "db").name == "gpu-2"
    assert guest_said(site.control.moorage("instance logs db")["text"], "FIRMWARE") == []


def test_a_dead_hosts_lock_is_waited_out_and_the_guest_runs_elsewhere(site):
    control = site.control
    assert site.hosts["gpu-1"].shell("cat /proc/fs/nfsd/nfsv4leasetime") == f"{LEASE_S}\n"
    # Any use of the mount renews the lease, so it has nearly all its time left.
    site.hosts["gpu-2"].shell("date >/mnt/volumes/renewed && sync /mnt/volumes/renewed")
    site.hosts["gpu-2"].power_off()
    died_at = time.monotonic()
    control.once("host show gpu-2", lambda host: host["state"] == "suspect")

    control.moorage("host fence gpu-2 --already-off --no-wait")

    waiting = control.once("instance show db", lambda db: "lock" in db["detail"])
    assert (waiting["state"], waiting["host"]) == ("pending", "gpu-1")
    control.once("instance show db", lambda db: db["state"] == "running")
    print(f"{waiting['detail']}; running {time.monotonic() - died_at:.0f} s after the death")
    assert last(booted(site, "db"), "MARKS").endswith("=2")


def test_libvirt_refuses_a_user_and_a_host_once_it_is_revoked(site):
    control = site.control
    invitation = json.loads(control.run(f"cat {ACCESS}/invitations/gpu-2.json"))
    admin = control.run(f"cat {ACCESS}/credentials/operator-admin.pem")
    as_admin = uri_for(admin, "gpu-1", invitation, control.folder / "admin")
    as_host = uri_for(invitation["certificate"], "gpu-1", invitation, control.folder / "gpu-2")

    def admits(uri):
        return control.attempt(f"virsh --connect {uri} hostname").stdout.strip() == "gpu-1"

    assert (admits(as_host), admits(as_admin)) == (True, False)
    control.moorage("access revoke gpu-2")
    until(lambda: not admits(as_host), 5)
    assert site.hosts["gpu-1"].findings()["move-address"].startswith("ok")


def test_uefi_firmware_and_its_tpm_start_under_apparmor(site):
    """Without KVM, for the reason in site.py. An operating system would take too long."""
    control, host = site.control, site.hosts["gpu-1"]
    control.moorage("instance delete db --no-wait")
    host.shell("echo 'libvirt: {domain_type: qemu}' >>/etc/moorage/agent.yaml")
    host.shell("systemctl restart moorage-agent")
    usable(site, "gpu-1")

    control.moorage(
        "instance create uefi --vcpus 1 --memory 256MiB --image debian --firmware uefi --tpm "
        "--storage nfs"
    )

    control.once("instance logs uefi", lambda console: "BdsDxe: starting" in console["text"])
