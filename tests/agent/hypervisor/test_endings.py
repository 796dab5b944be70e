"""The lines are those of libvirt 9.0 and QEMU 7.2. The lab's contract suite meets the real ones."""

import pytest

from moorage.agent.hypervisor.endings import Endings

START = "2026-03-01 18:31:10.434+0000: starting up libvirt version: 9.0.0\n-msg timestamp=on\n"
NOISE = "qemu-system-x86_64: vfio: a warning\n" * 4000


def signal(program):
    said = f"terminating on signal 15 from pid 31 ({program})"
    return f"2026-03-01T18:31:19.888995Z qemu-system-x86_64: {said}\n"


def end(reason):
    return f"2026-03-01 18:31:20.090+0000: shutting down, reason={reason}\n"


@pytest.mark.parametrize(
    ("log", "reason", "has_crashed"),
    [
        (START + end("crashed"), "forgotten", True),
        (START + NOISE + "cut short" + end("crashed"), "forgotten", True),
        (START + signal("libvirtd") + end("destroyed"), "forgotten", True),
        (START + signal("/usr/sbin/virtqemud") + end("shutdown"), "forgotten", False),
        (START + signal("<unknown process>") + end("shutdown"), "forgotten", False),
        (START + signal("/usr/bin/earlyoom") + end("shutdown"), "forgotten", True),
        (START + signal("-bash") + end("shutdown"), "shutdown", True),
        (START + signal("-bash") + end("crashed") + START + end("shutdown"), "forgotten", False),
        (START + end("shutdown") + START, "forgotten", True),
        (START + end("migrated"), "forgotten", False),
        (START, "shutdown", False),
        (None, "forgotten", False),
        (None, "crashed", True),
    ],
    ids=range(13),
)
def test_the_last_run_in_the_log_tells_what_the_state_does_not(tmp_path, log, reason, has_crashed):
    if log is not None:
        (tmp_path / "web.log").write_text(log)

    assert Endings(tmp_path).has_crashed("id", "web", reason) == has_crashed


@pytest.mark.parametrize(("logged", "has_migrated"), [("migrated", True), ("shutdown", False)])
def test_the_log_tells_of_a_migration_that_libvirt_has_forgotten(tmp_path, logged, has_migrated):
    end = f"2026-01-01 10:00:00.000+0000: shutting down, reason={logged}\n"
    (tmp_path / "web.log").write_text(end)

    assert Endings(tmp_path).has_migrated("web", "forgotten") == has_migrated
