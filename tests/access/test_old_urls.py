"""Release 0.1 stored the queries of images' URLs. The ledger keeps them, and viewers get none."""

import io

import pytest

from moorage.client import AddImage, Conflict, Failed, Forbidden
from moorage.messages import commands
from moorage.messages.operations import OPERATIONS
from moorage.replay.entries import entries
from moorage.replay.explain import explain
from moorage.replay.exporting import export
from moorage.replay.verify import verify
from tests.harness import vm
from tests.replay.stories import export_of

URL = "https://bucket.example/disk.img?X-Amz-Signature=s3cret"
IMAGE = {"name": "tiny", "source": URL, "sha256": "0" * 64, "format": "raw"}


@pytest.fixture
async def admin(secured, monkeypatch):
    """The URL is in an image, a volume, a refusal and a host's error."""
    secured.machine = machine = await secured.add_host("gpu-1")
    admin = await secured.client("operator", "admin")
    with monkeypatch.context() as older:
        older.setattr(commands.images, "masked", str)
        older.setattr("moorage.volume_placer.service.masked", str)
        await admin.add_image(AddImage(size_mib=64, **IMAGE))
        with pytest.raises(Conflict):
            await admin.add_image(AddImage(size_mib=1, **IMAGE))
    await admin.create_instances(vm("web", image="tiny"))
    machine.storage.refuse("create", f"cannot fetch the image tiny from {URL}: HTTP 403")
    with pytest.raises(Failed):
        await admin.create_instances(vm("db", image="tiny"))
    await secured.add("viewer", "victor")
    return admin


async def test_no_query_of_a_viewer_shows_it(secured, admin):
    bus = await secured.bus("viewer", "victor")
    said = {}

    for operation in (each for each in OPERATIONS.values() if each.for_viewers):
        body = b'{"name": "db"}' if operation.verb == "instance.show" else b"{}"
        reply = await bus.nats.request(bus.subjects.of(operation.verb), body, timeout=30)
        said[operation.verb] = reply.data

    assert "s3cret" not in repr(said)
    for verb in ("image.list", "instance.show", "ledger.read", "ledger.refusals"):
        assert b"disk.img?***" in said[verb], verb


async def test_viewer_still_reads_the_history_and_only_an_operator_exports_it(secured, admin):
    history = (await secured.client("viewer", "victor")).history

    told = [await explain(history, "db"), [each async for each in entries(history.records())]]
    with pytest.raises(Forbidden, match="only an operator"):
        await export(history, io.BytesIO())
    await export(admin.history, file := io.BytesIO())

    assert "disk.img?***" in repr(told)
    assert "s3cret" not in repr(told)
    assert URL.encode() in file.getvalue()
    assert (await verify(export_of(file.getvalue()))).seq


async def test_hosts_still_download_with_it_and_keep_no_note_of_it(secured, admin, monkeypatch):
    storage, sources = secured.machine.storage, []
    storage.refuse("create", None)
    create = storage.create

    async def watched(volume):
        sources.append(volume.image.source)
        return await create(volume)

    monkeypatch.setattr(storage, "create", watched)

    await admin.create_instances(vm("late", image="tiny"))

    assert set(sources) == {URL}
    assert b"s3cret" not in await secured.machine.machine.notebook.read()
