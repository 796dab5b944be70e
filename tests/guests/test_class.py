"""A term of a class with forty GPU desktops, through the command line of a secured cell."""

import asyncio
import contextlib
import json

import pytest

from moorage.access.folder import open_folder
from moorage.client import MoorageError
from tests.access.secured import secured_cell
from tests.cli.program import Program
from tests.keys import ED25519 as KEY

STUDENTS = [f"student-{number}" for number in range(1, 41)]
ROSTER = "Graphics, spring\r\n\r\nOwner;Key;Seat\r\n" + "".join(
    f"{name};{KEY};{seat}\r\n" for seat, name in enumerate(STUDENTS, 1)
)
SHAPE = "--vcpus 2 --memory 4GiB --gpu T4-2Q --network default"


@pytest.fixture
async def cell(tmp_path):
    async with contextlib.AsyncExitStack() as exits:
        cell = await secured_cell(tmp_path, exits)
        for name in ("gpu-1", "gpu-2", "gpu-3"):
            await cell.add_host(name, gpus=["T4", "T4"])
        with open_folder(cell.folder) as access:
            for name in STUDENTS:
                access.add("member", name)
        await cell.add("member", "teacher")
        yield cell


async def test_forty_desktops_come_from_a_roster_and_are_rebuilt_with_one_command(cell, tmp_path):
    program = Program((await cell.bus("operator", "admin")).credentials.server, tmp_path)
    program.write("class.csv", ROSTER.encode("utf-8-sig"))

    async def run(user, command, status=0):
        file = cell.file("operator" if user == "admin" else "member", user)
        out, _ = await asyncio.to_thread(
            program.run, f"--credentials {file} {command} --json", status
        )
        return json.loads(out)

    await run("admin", "network create default --subnet 10.0.8.0/24 --gateway 10.0.8.1")
    await run("admin", f"image add debian /debian.raw --sha256 {'0' * 64} --format raw --size 1GiB")
    await run("admin", "project create class")
    await run("admin", "project add-member class teacher")
    await run(
        "teacher", f"instance create desk --each class.csv --image debian --label is=desk {SHAPE}"
    )
    before = {each["owner"]: each for each in await run("teacher", "instance list")}

    assert {name: (each["name"], each["state"]) for name, each in before.items()} == {
        name: (f"desk-{name}", "running") for name in STUDENTS
    }
    assert len({each["nics"][0]["addresses"][0] for each in before.values()}) == 40
    assert await run("student-7", "instance list") == [before["student-7"]]
    ssh = (await run("student-7", "instance ssh me@desk-student-7"))["command"]
    assert f"HostName={before['student-7']['nics'][0]['addresses'][0]}" in ssh
    assert ssh[-3:] == ["-l", "me", "desk-student-7"]
    assert "error" in await run("student-7", "instance reboot desk-student-8", status=1)
    for name, neighbour in zip(STUDENTS, [*STUDENTS[1:], STUDENTS[0]], strict=True):
        student = await cell.client("member", name)
        assert [each.name for each in await student.instances()] == [f"desk-{name}"]
        async with student.open_console(f"desk-{name}", "serial"):
            with pytest.raises(MoorageError, match=r"member of|no instance"):
                await student.open_console(f"desk-{neighbour}", "serial").__aenter__()

    await run("teacher", f"instance create master --image debian {SHAPE}")
    await run("teacher", "image create week-2 --from-instance master")
    await run("teacher", "instance rebuild --label is=desk --image week-2")

    after = await run("teacher", "instance list --label is=desk")
    assert {(each["state"], each["image"]) for each in after} == {("running", "week-2")}
    for kept in ("id", "nics", "gpus", "labels"):
        assert {each["owner"]: each[kept] for each in after} == {
            name: each[kept] for name, each in before.items()
        }
