import asyncio
import socket
from datetime import timedelta

import pytest

from moorage.cli.commands.doctor.cell import check_cell
from moorage.cli.commands.doctor.clocks import judge_node_clocks
from moorage.control.roles import serve_roles
from tests.clocks import Clocks
from tests.harness import end, eventually


@pytest.fixture
def clocks(monkeypatch):
    return Clocks(monkeypatch)


@pytest.fixture
async def serve(cell):
    """Start a scheduler as `moorage serve` does, which also answers the doctor."""
    tasks = []

    async def start():
        ready = asyncio.Event()
        serving = serve_roles(await cell.connect(), ["scheduler"], ready.set)
        tasks.append(asyncio.create_task(serving))
        await ready.wait()

    yield start
    for task in tasks:
        await end(task)


async def is_told(cell, *expected):
    async def examine():
        findings, _ = await check_cell(cell.nats.url, "default", None, None)
        return tuple(
            (each.level, each.message)
            for each in findings
            if each.check in ("clocks", "ledger-time")
        )

    await eventually(examine, holds=lambda seen: seen == expected)


async def test_the_one_replica_with_a_wrong_clock_is_named(clocks, cell, serve):
    await serve()
    await serve()
    await is_told(cell, ("ok", "this machine and 2 services agree with NATS"))

    with clocks.machine(days=2):
        await serve()

    whose = f"the scheduler on {socket.gethostname()}"
    await is_told(cell, ("warning", f"the clock of {whose} is 2 days ahead of NATS"))


async def test_the_doctors_own_clock_is_named(clocks, cell, serve):
    await serve()

    with clocks.machine(minutes=-3):
        await is_told(cell, ("warning", "the clock of this machine is 3 minutes behind NATS"))


async def test_nats_clock_is_named_and_so_is_the_ledger_that_it_left_ahead(clocks, cell, serve):
    clocks.nats_ahead = timedelta(hours=5)
    await serve()
    await is_told(cell, ("warning", "NATS's clock is 5 hours ahead of this machine and 1 service"))
    await cell.add_image()

    clocks.nats_ahead = timedelta()

    await is_told(
        cell,
        ("ok", "this machine and 1 service agree with NATS"),
        (
            "warning",
            "NATS's clock is 5 hours behind the ledger, whose time runs at half pace meanwhile",
        ),
    )


def test_nats_nodes_that_differ_are_named():
    alike = {"nats-1": timedelta(hours=1), "nats-2": timedelta(hours=1, seconds=1)}

    (finding,) = judge_node_clocks(alike | {"nats-3": timedelta(days=3)})

    assert finding.message == "the clock of nats-3 is 3 days ahead of nats-1"
    assert not list(judge_node_clocks(alike))
