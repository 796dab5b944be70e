"""Trying a paused guest and a grace period on a real `moorage dev`."""

import asyncio
from functools import partial

from tests.cli.program import Program
from tests.harness import eventually

FLEET = "{heartbeat_s: 0.2, hosts: [{name: box, cpus: 16, memory_mib: 65536}]}"


async def test_a_paused_guest_shows_and_its_power_cut_is_told(tmp_path):
    moorage = Program("", tmp_path)
    moorage.write("fleet.yaml", FLEET)
    look = partial(asyncio.to_thread, moorage.json, "instance show desk")

    with moorage.started("dev --fleet fleet.yaml --port 0 --log-level error") as dev:
        moorage.env["MOORAGE_SERVER"] = dev.stdout.readline().split()[1]
        moorage.text("instance create desk --vcpus 1 --memory 1GiB")
        moorage.text("sim pause box")
        await eventually(look, holds=lambda desk: desk["paused_by"] == "disk-full")

        table, notes = moorage.run("instance stop desk --grace 0")

    assert "stopped" in table and "desk: its power was cut" in notes
