"""Usage of a real cell, by every way of asking."""

import csv
import io

import pytest

from moorage.cli.app import bind
from moorage.cli.invocation import Invocation
from moorage.cli.render.usage import print_usage_csv
from moorage.client import Client, NotFound, UsageRow
from moorage.replay import archiving
from tests.gateway.serving import serving
from tests.harness import GIB, PATIENCE, vm
from tests.replay.stories import exported, recover, resume


async def test_usage_outlasts_deletions_compactions_and_a_restore(cell, tmp_path, capsys):
    await cell.add_host("gpu-1", gpus=["T4"], storage=[{}])
    await cell.client.create_project("lab")
    await cell.client.add_member("lab", "alice")
    alice = Client(cell.bus.acting_as("alice", as_member=True), PATIENCE)
    await alice.create_instances(vm("old", gpu="T4-4Q", labels={"for": "=1+1"}, disks_mib=(GIB,)))
    await alice.delete_instances("old")
    await cell.client.create_instances(vm("web"))
    (lab,) = await alice.usage()
    assert lab.vcpu_hours == pytest.approx(8 * lab.card_hours, abs=1e-8) and lab.card_hours > 0

    for archive in ("first", "second"):
        await cell.client.uncordon_host("gpu-1")
        await archiving.compact(cell.client.history, await cell.head(), tmp_path / archive)
    await recover(cell, await exported(cell))
    await resume(cell)

    assert await alice.usage() == [lab]
    with pytest.raises(NotFound, match="read their archive"):
        await alice.usage(since=3)
    earlier, later = [(await cell.client.usage(since=await cell.head()))[0] for _ in range(2)]
    assert 0 < earlier.vcpu_hours < later.vcpu_hours
    async with serving(cell.bus) as http:
        page = (await http.get("/v1/usage", params={"by": "model", "since": "30d"})).json()
    assert {row["model"]: row["card_hours"] for row in page["items"]} == {
        None: 0,
        "T4": lab.card_hours,
    }
    capsys.readouterr()
    command = ["usage", "--by", "label:for", "--csv", "--from", str(tmp_path / "first")]
    await bind(command, Invocation(server=cell.nats.url, cell="default", json=False))()
    text = capsys.readouterr().out
    rows = {row["label"]: float(row["card_hours"]) for row in csv.DictReader(io.StringIO(text))}
    assert rows["'=1+1"] == lab.card_hours


def test_a_spreadsheet_gets_labels_as_text(capsys):
    values = ["=A1", "+1", "-1", "@x", " =A1", "007", 'a",=A1', "a;=A1", "plain"]
    figures = dict.fromkeys((f for f in UsageRow.__struct_fields__ if f.endswith("hours")), 0.5)

    print_usage_csv([UsageRow(label=value, **figures) for value in values], "label:k")

    _, *rows = csv.reader(io.StringIO(text := capsys.readouterr().out))
    assert [row[0] for row in rows] == [f"'{value}" for value in values[:6]] + values[6:]
    assert '"a;=A1",0.5,' in text
