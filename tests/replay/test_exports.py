import asyncio
import codecs
import gzip
import io
import json
import os
import resource
import socket
import subprocess

import pytest
from msgspec.structs import replace

from moorage.client import Failed, Internal, Invalid
from moorage.messages import events
from moorage.messages.records import decode_record, encode_record
from moorage.replay.exports import FORMAT, ExportWriter, Header, open_export
from moorage.replay.replacing import replacing
from moorage.replay.verify import verify
from tests.benchmarks.replay_ledger import write_export
from tests.cli.program import Program
from tests.harness import eventually, vm
from tests.replay.stories import add_hosts, export_of, exported, go_back


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """A header, twelve records and the end."""
    path = tmp_path_factory.mktemp("export") / "good.jsonl"
    write_export(path, events=12, hosts=2, live=10)
    return path.read_bytes().splitlines(keepends=True)


def rewritten(line, seq, **fields):
    return encode_record(replace(decode_record(line.strip(), seq), id="", **fields)) + b"\n"


def with_line(number, change):
    return lambda lines: [*lines[: number - 1], change(lines[number - 1]), *lines[number:]]


@pytest.mark.parametrize(
    ("spoil", "line", "words"),
    [
        (lambda lines: [], 1, "it is empty"),
        (lambda lines: lines[1:], 1, "it has no header"),
        (lambda lines: [gzip.compress(b"".join(lines))], 1, "compressed"),
        (lambda lines: lines[:1], 1, "cut short"),
        (lambda lines: lines[:-1], 13, "cut short"),
        (lambda lines: [*lines[:5], lines[5][:70]], 6, "cut short"),
        (lambda lines: [*lines[:-2], lines[-1]], 13, "should end after record 12, and has 11"),
        (lambda lines: lines[:4] + lines[5:], 5, "record 5 stands where record 4 should"),
        (lambda lines: [*lines[:4], lines[5], lines[4], *lines[6:]], 5, "record 5 stands where"),
        (lambda lines: lines + lines, 15, "after the export's end"),
        (with_line(5, lambda line: line.replace(b"vm-1", b"vm-7")), 5, "edited or damaged"),
        (with_line(5, lambda line: line.replace(b's":2,', b's":"2",')), 5, "edited or damaged"),
        (with_line(5, lambda line: json.dumps(json.loads(line)).encode() + b"\n"), 5, "edited"),
        (with_line(5, lambda line: b"\xff junk\n"), 5, "edited or damaged"),
        (with_line(5, lambda line: rewritten(line, 4, code="x")), 6, "does not follow"),
        (with_line(13, lambda line: rewritten(line, 12, code="x")), 14, "it was edited"),
        (with_line(5, lambda line: rewritten(line, 4, format=99)), 5, "format 99.*upgrade"),
        (with_line(1, lambda line: line.replace(b'"format":1', b'"format":3')), 1, "upgrade"),
        (with_line(1, lambda line: line.replace(b"2026", b"2025")), 14, "header.*edited"),
    ],
)
async def test_spoilt_export_is_refused_with_its_line_and_the_cause(lines, spoil, line, words):
    with pytest.raises(Invalid, match=f"backup, line {line}: .*{words}"):
        await verify(export_of(b"".join(spoil(lines))))


@pytest.mark.parametrize(
    "save",
    [
        lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n\r\n"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: data.decode().replace("\n", "\r\n").encode("utf-16-be"),
        bytes.rstrip,
    ],
)
async def test_export_is_read_however_it_was_saved(lines, tmp_path, save):
    (path := tmp_path / "saved").write_bytes(save(b"".join(lines)))

    with open_export(path) as export:
        assert await verify(export) == await verify(export_of(b"".join(lines)))


def with_event(lines, make):
    """The export with one more record, in a sound chain."""
    last, file = decode_record(lines[-2].strip(), 12), io.BytesIO()
    (created,) = decode_record(lines[4].strip(), 4).decisions[0].events
    decision = replace(last.decisions[0], events=(make(created.members[0]),))
    data = encode_record(replace(last, id="", seq=13, previous=last.id, decisions=(decision,)))
    writer = ExportWriter(file)
    writer.line(Header(FORMAT, "test", last.time))
    for each in (*lines[1:-1], data):
        writer.record(each.strip())
    writer.end(13, decode_record(data, 13).id)
    return export_of(file.getvalue())


async def test_verify_names_the_first_record_that_breaks_an_invariant(lines):
    twice = with_event(lines, lambda vm: events.ClaimPlaced(vm.id, 2, vm.host, vm.gpus))
    stranger = with_event(lines, lambda vm: events.ClaimEnded("nobody", 1))

    with pytest.raises(Failed, match="record 13 breaks an invariant: vm-1-1 may"):
        await verify(twice)
    with pytest.raises(Internal, match="record 13 speaks of something"):
        await verify(stranger)


async def test_user_data_is_exported_only_when_asked_for(cell):
    await add_hosts(cell, 1, inert=True)
    await cell.client.create_instances(vm("web", user_data="#!password"), wait=False)

    assert b"password" not in await exported(cell)
    (kept,) = export_of(await exported(cell, with_user_data=True)).user_data()
    assert kept.content.user_data == "#!password"
    assert (await verify(export_of(await exported(cell, until=2)))).seq == 2


@pytest.mark.parametrize("loss", ["all", "all, and it grew again", "the last records", "none"])
async def test_new_export_never_costs_records_that_only_the_old_one_has(cell, tmp_path, loss):
    early = await cell.stored()
    await cell.client.create_project("lab")
    (backups := tmp_path / "backups").mkdir()
    (backup := backups / "cell.jsonl").write_bytes(old := await exported(cell))
    if loss != "none":
        await go_back(cell, early if loss == "the last records" else [])
    if loss in ("all, and it grew again", "none"):
        for name in ("a", "b", "c"):
            await cell.client.create_project(name)

    _, notes = await asyncio.to_thread(
        Program(cell.nats.url, tmp_path).run, f"ledger export {backup}"
    )

    kept = [each for each in backups.iterdir() if each != backup]
    assert [each.read_bytes() for each in kept] == ([] if loss == "none" else [old])
    assert all(each.name in notes for each in kept)
    assert (await verify(export_of(backup.read_bytes()))).seq == await cell.head()


async def test_old_export_keeps_its_name_if_the_disk_cannot_take_the_new_one(cell, tmp_path):
    (backups := tmp_path / "backups").mkdir()
    (backup := backups / "cell.jsonl").write_bytes(old := await exported(cell))
    await go_back(cell, [])
    moorage = Program(cell.nats.url, tmp_path)
    moorage.env["PYTHONDONTWRITEBYTECODE"] = "1"

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    with moorage.started(f"ledger export {backup}", preexec_fn=fill_the_disk) as process:
        _, error = await asyncio.to_thread(process.communicate)

    assert (process.returncode, "File too large" in error) == (1, True), error
    assert {each: each.read_bytes() for each in backups.iterdir()} == {backup: old}


def test_new_export_is_synced_before_it_gets_its_name_and_its_folder_after(tmp_path, monkeypatch):
    backup, synced = tmp_path / "cell.jsonl", []

    def fsync(descriptor):
        synced.append((os.fstat(descriptor).st_ino, backup.exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    with replacing(backup) as file:
        file.write(b"records")

    assert synced == [(backup.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


async def test_reader_of_a_named_pipe_is_let_go_if_nats_is_away(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with socket.socket() as closed, subprocess.Popen(["cat", pipe]) as reader:
        closed.bind(("127.0.0.1", 0))
        moorage = Program(f"nats://127.0.0.1:{closed.getsockname()[1]}", tmp_path)
        try:
            with moorage.started(f"ledger export {pipe}") as process:
                await asyncio.to_thread(process.communicate)
            await eventually(reader.poll, holds=lambda status: status == 0)
        finally:
            reader.kill()

    assert process.returncode == 69
