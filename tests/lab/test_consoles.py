"""Consoles on real libvirt: the port's contract, and a person at the command line."""

import subprocess
import threading

import pytest

from tests.agent.hypervisor.console_contract import ConsoleContract
from tests.consoles.terminal import serial_console
from tests.lab.consoles import capture_screen
from tests.lab.hosts import wait_until

pytestmark = pytest.mark.timeout(400)


class TestContract(ConsoleContract):
    @pytest.fixture(autouse=True)
    def leaves_no_thread(self, hypervisor):
        before = set(threading.enumerate())
        yield
        wait_until(lambda: set(threading.enumerate()) <= before)


def test_a_person_types_into_a_guest_and_a_viewer_gets_its_screen(lab_cell, lab_host, guest_image):
    cell = lab_cell
    cell.add_host("host-1", lab_host)
    cell.run(f"image add lab {guest_image} --firmware bios")
    cell.run("instance create web --vcpus 1 --memory 256MiB --image lab")
    cell.booted("web")

    with serial_console(cell, "web") as terminal:
        terminal.type("ahoy, gueX\x7fst\r")
        terminal.shows("HEARD ahoy, guest")
        terminal.leave()

    lines = [f"line {number}" for number in range(200)]
    with cell.started("instance console web", stdin=subprocess.PIPE) as piped:
        out, _ = piped.communicate("\n".join(lines) + "\n")
    assert piped.returncode == 0
    assert out.count("HEARD") == len(lines)

    assert capture_screen(cell, "web") == ((720, 400), False)

    with serial_console(cell, "web") as terminal:
        cell.run("instance stop web")
        terminal.shows("error: the console of web has closed: the guest has stopped")
        assert terminal.process.wait() == 1
    assert cell.text("events --instance web").count("instance.console-opened") == 5
