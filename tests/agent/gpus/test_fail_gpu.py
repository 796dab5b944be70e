import asyncio

from moorage.devcell.hosts import run_hosts
from moorage.simulation.fleet import parse_fleet
from tests.cli.program import Program
from tests.harness import end, eventually, host

CARD = "0000:3c:00.0"


async def test_a_simulated_card_fails_and_heals(cell, tmp_path, watchful):
    hosts = [host("gpu-1", gpus=["T4", "T4"])]
    fleet = parse_fleet({"heartbeat_s": 5, "result_timeout_s": 0.2, "hosts": hosts})
    ready, moorage = asyncio.Event(), Program(cell.nats.url, tmp_path)
    running = asyncio.create_task(run_hosts(cell.bus, fleet, None, ready.set))
    await eventually(ready.is_set)

    steps = (
        ("", "errors", "Input/output error"),
        ("--heal", None, ""),
        (
            "--hang",
            "hangs",
            "a call to its driver has had no result for 0.05 s; read the kernel's log",
        ),
        ("--heal", None, ""),
        ("--refuse", "refuses", ""),
    )
    for flag, fault, problem in steps:
        said = await asyncio.to_thread(moorage.json, f"sim fail-gpu gpu-1 {CARD} {flag}")
        assert said == {"host": "gpu-1", "card": CARD, "fault": fault}
        await cell.host_reaches(
            "gpu-1", lambda view, problem=problem: [c.problem for c in view.cards] == ["", problem]
        )

    refusal = await asyncio.to_thread(moorage.error, "sim fail-gpu gpu-1 T4", 1)
    assert refusal["message"] == f"gpu-1 has no card 'T4'; it has 0000:3b:00.0, {CARD}"
    await end(running)
