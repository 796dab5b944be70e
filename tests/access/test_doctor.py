import asyncio
import json

from moorage.bus.credentials import read_credentials
from moorage.cli.commands.doctor.cell import check_cell
from moorage.devcell.nats_server import find_nats_server, version_of
from tests.cli.program import Program


async def test_doctor_tells_each_role_what_it_may_know(secured):
    async def levels(held, access=None):
        findings, is_unreachable = await check_cell(held.server, held.cell, held, access)
        assert not is_unreachable
        return {each.check: each.level for each in findings}

    await secured.add("viewer", "victor")
    await secured.add("agent", "gpu-1")
    victor = read_credentials(secured.file("viewer", "victor"))
    can_sync = version_of(find_nats_server()) >= (2, 10)

    seen = await levels(victor)
    assert seen["credentials"] == seen["scheduler"] == seen["ledger"] == "ok"
    assert seen["nats-sync"] == ("unknown" if can_sync else "warning")
    assert (await levels(victor, secured.folder))["nats-sync"] == ("ok" if can_sync else "warning")
    assert (await levels(read_credentials(secured.file("agent", "gpu-1"))))["services"] == "unknown"
    await secured.revoke("victor")
    assert await levels(victor) == {"credentials": "error"}


async def test_on_a_machine_that_is_both_each_check_has_its_own_credentials(secured, tmp_path):
    await secured.add("agent", "gpu-1")
    program, admin = Program("", tmp_path), secured.file("operator", "admin")
    agent = {
        "name": "gpu-1",
        "credentials": str(secured.file("agent", "gpu-1")),
        "state_dir": f"{tmp_path}/state",
        "libvirt": {"uri": f"qemu+unix:///system?socket={tmp_path}/absent"},
    }
    program.write("agent.yaml", json.dumps(agent))

    async def asks_as():
        out, _ = await asyncio.to_thread(program.run, "doctor --config agent.yaml --json", 1)
        found = {each["check"]: each["message"] for each in json.loads(out)["findings"]}
        assert found["agent-credentials"] == "they are private, and those of agent gpu-1"
        return found["credentials"].removeprefix("NATS admits ")

    assert await asks_as() == "agent gpu-1"
    settings = program.write("moorage/config.yaml", f"credentials: {admin}")
    assert await asks_as() == "operator admin"
    settings.unlink()
    program.env["MOORAGE_CREDENTIALS"] = str(admin)
    assert await asks_as() == "operator admin"
