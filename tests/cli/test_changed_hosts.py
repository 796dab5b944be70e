"""Trying a changed host on a real `moorage dev`."""

import asyncio
from functools import partial

from tests.cli.program import Program
from tests.harness import eventually

FLEET = """
heartbeat_s: 0.2
hosts: [{name: box, cpus: 16, memory_mib: 65536, gpus: [T4], storage: [{name: local}]}]
"""


async def test_a_refitted_or_wiped_host_shows_what_it_lacks(tmp_path):
    moorage = Program("", tmp_path)
    moorage.write("fleet.yaml", FLEET)

    async def shows(command, words):
        look = partial(asyncio.to_thread, moorage.text, command)
        return await eventually(look, holds=lambda text: words in text)

    with moorage.started("dev --fleet fleet.yaml --port 0 --log-level error") as dev:
        moorage.env["MOORAGE_SERVER"] = dev.stdout.readline().split()[1]
        moorage.text("instance create desk --vcpus 8 --memory 8GiB --gpu T4-4Q --disk 1GiB")
        refusal = moorage.error("sim refit box --without-pool nfs", 1)
        assert refusal["message"] == "box has no pool 'nfs'; it has local"

        moorage.text("sim refit box --cpus 4 --gpu A10 --without-pool local")
        host = await shows("host show box", "no T4-4Q on card 0000:3b:00.0 (A10) for desk")
        assert "4 more of its vCPUs" in host and "no pool local for desk-disk1" in host

        moorage.text("sim refit box")
        await shows("instance list", "running")
        moorage.text("sim wipe box --volumes")
        await shows("volume list", "its pool local no longer holds it")
