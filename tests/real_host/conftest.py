"""Hosts that boot systemd, set up by docs/guides/deploy.md. It takes root, and the labs' tools."""

import subprocess
from pathlib import Path

import pytest

from tests.containers.conftest import images  # noqa: F401
from tests.lab.conftest import guest_image, lab_folder  # noqa: F401
from tests.real_host.machines import BUILT
from tests.real_host.site import running_site


@pytest.fixture(scope="session")
def site(lab_folder, images, guest_image):  # noqa: F811
    """Machines that are up, on which nothing of the page has been done."""
    subprocess.run([Path(__file__).with_name("build-host"), BUILT], check=True)
    with running_site(lab_folder) as site:
        for host in site.hosts.values():
            host.wait_for_boot()
        yield site


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The machines are gone by the time that anyone reads of a failure."""
    report = yield
    if report.failed and (site := item.funcargs.get("site")):
        for host in site.hosts.values():
            journal = host.attempt("journalctl --lines=150 --output=short-precise").stdout
            report.sections.append((f"the journal of {host.name}", journal))
            console = host.console.read_text(errors="replace")[-4000:]
            report.sections.append((f"the console of {host.name}", console))
    return report
