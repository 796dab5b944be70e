import json
import subprocess
import sys

import msgspec

from tests.lab.hosts import BRIDGE


def test_doctor_asks_a_real_libvirt(lab_host, scratch):
    config = {
        "state_dir": str(scratch / "state"),
        "libvirt": msgspec.to_builtins(lab_host.settings),
        "networks": {"lab": BRIDGE, "lost": "br-absent"},
    }
    (file := scratch / "agent.yaml").write_text(json.dumps(config))
    doctor = [sys.executable, "-m", "moorage.cli", "doctor", "--host", "--json", "--config", file]

    done = subprocess.run([*lab_host.inside(), *doctor], capture_output=True, text=True)

    found = {(each["check"], each["level"]) for each in json.loads(done.stdout)["findings"]}
    well = ("libvirt", "firmware", "swtpm", "move-address", "domain-logs")
    assert {(check, "ok") for check in well} <= found
    assert {("kvm", "warning"), ("bridge", "ok"), ("bridge", "error")} <= found
    assert done.returncode == 1
