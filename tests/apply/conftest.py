import pytest

from moorage.cli.commands.apply.file import read_cell_file
from moorage.cli.commands.apply.plan import Plan


@pytest.fixture
async def machine(cell):
    pools = [{"name": "local", "size_gib": 100}]
    return await cell.add_host("gpu-1", gpus=["T4", "T4"], storage=pools)


@pytest.fixture
def plan(cell, machine, tmp_path):
    async def make(text, *, file="cell.yaml", project=None, prune=False):
        path = tmp_path / file
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        client = cell.client.in_project(project)
        return await Plan.make(client, read_cell_file(path), project, prune=prune)

    return make


@pytest.fixture
def apply(plan):
    """Applies a file, sees that nothing is left to do, and returns what it did."""

    async def run(text, **options):
        made = await plan(text, **options)
        await made.carry_out()
        assert (await plan(text, **options)).changes == []
        return [f"{each.action} {each.kind} {each.name}" for each in made.changes]

    return run
