"""Release 1 beside this checkout. It takes what ./install adds."""

import pytest

from moorage.devcell.children import stop
from moorage.devcell.nats_server import running_nats
from tests.upgrade.cell import Cell
from tests.upgrade.releases import release_1, this_release

pytest.register_assert_rewrite("tests.upgrade.exports")


@pytest.fixture
def old(tmp_path):
    return release_1(tmp_path)


@pytest.fixture
def new(tmp_path):
    return this_release(tmp_path)


@pytest.fixture
async def cell(tmp_path, old, new):
    """A real nats-server with no ledger yet, which the commands of both releases use."""
    async with running_nats(tmp_path / "nats") as nats:
        old.env["MOORAGE_SERVER"] = new.env["MOORAGE_SERVER"] = nats.url
        cell = Cell(tmp_path, nats)
        try:
            yield cell
        finally:
            await stop(cell.children)
    for child in cell.children:
        # pytest shows this if the test has failed.
        print(f"--- {child.name}\n{child.output()}")
    assert [child.name for child in cell.children if "Traceback" in child.output()] == []
