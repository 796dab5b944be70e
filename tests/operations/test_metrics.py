import re
from collections import Counter
from pathlib import Path

import pytest
import yaml

from moorage import client
from moorage.agent.gpus.discovery import Discovery
from moorage.agent.link.loads import measure_loads
from moorage.client import NotFound, OutcomeUnknown
from moorage.ledger.follower import Follower
from moorage.runtime import metrics
from moorage.runtime.health import serving_endpoints
from moorage.runtime.listening import Address
from moorage.runtime.vitals import Vitals
from tests.gateway.serving import serving
from tests.harness import PATIENCE, vm
from tests.operations.scraping import readyz_says, scrape
from tests.operations.test_doctor_cell import examine

ROOT = Path(__file__).parents[2]


async def test_metrics_follow_the_cell_and_name_nobody(cell, port):
    fleet = {"result_timeout_s": 0.3, "heartbeat_s": 0.2}
    machine = await cell.add_host("gpu-1", cpus=4, gpus=["T4", "T4"], fleet=fleet)
    alice = client.Client(cell.bus.acting_as("alice"), PATIENCE)
    await alice.create_instances(vm("web", gpu="T4-4Q"))
    with pytest.raises(NotFound):
        await alice.host("nowhere")

    seen = await scrape(port)
    assert seen["moorage_requests_total ok instance.create"] == 1
    assert seen["moorage_requests_total not_found host.show"] == 1
    assert seen["moorage_request_seconds_count instance.create"] == 1
    assert seen["moorage_requests_total ok from-host.report"] > 0
    assert (seen["moorage_gpu_cards"], seen["moorage_gpu_allocated_cards"]) == (2, 0.25)
    assert seen["moorage_gpu_stranded_cards"] == seen["moorage_holdups stuck"] == 0
    assert not re.search("alice|gpu-1|web", " ".join(seen))

    machine.hypervisor.stall("last")
    with pytest.raises(OutcomeUnknown):
        await alice.create_instances(vm("last", gpu="T4-4Q"))
    seen = await scrape(port)
    assert seen["moorage_gpu_stranded_cards"] == 1.5  # No CPU is left.
    assert seen["moorage_holdups stuck"] == 1

    machine.hypervisor.unstall()
    await cell.power_off("gpu-1")
    seen = await scrape(port)
    counted = {key.split()[1]: n for key, n in seen.items() if n and "moorage_instances" in key}
    assert counted == Counter(each.state for each in await alice.instances()) == {"unknown": 2}
    assert (seen["moorage_hosts ready"], seen["moorage_hosts suspect"]) == (0, 1)
    assert (seen["moorage_ledger_head"], seen["moorage_ledger_lag"]) == (await cell.head(), 0)


async def test_paused_guests_are_counted_by_cause(cell, port):
    machine = await cell.add_host("gpu-1")
    await cell.client.create_instances(vm("web"))

    machine.hypervisor.fill_disk("web")

    await cell.reaches("web", "paused")
    seen = await scrape(port)
    assert seen["moorage_guests_paused disk-full"] == seen["moorage_instances paused"] == 1
    assert seen["moorage_guests_paused operator"] == seen["moorage_instances running"] == 0


async def test_the_queue_loans_and_a_share_that_cannot_be_honoured_show(cell, port):
    await cell.add_host("gpu-1", gpus=["T4"], fleet={"heartbeat_s": 0.1})
    await cell.client.create_project("class", share={"T4": 1})
    await cell.client.create_project("lab", share={"T4": 0}, min_run_s=0)
    await cell.client.create_instances(vm("job", project="lab", gpu="T4-8Q", preemptible=True))
    seen = await scrape(port)
    assert seen["moorage_gpu_borrowed_cards T4 lab"] == 0.5
    assert seen["moorage_evictions_total lab"] == seen["moorage_share_not_honoured T4 class"] == 0
    assert (await examine(cell))[0]["shares"].level == "ok"

    await cell.client.create_instances(vm("desk", project="class", gpu="T4-16Q"))
    await cell.power_off("gpu-1")
    await cell.client.fence_host("gpu-1", already_off=True)

    (found, _), seen = await examine(cell), await scrape(port)
    assert seen["moorage_evictions_total lab"] == seen["moorage_queue_instances lab"] == 1
    assert seen["moorage_gpu_borrowed_cards T4 lab"] == seen["moorage_queue_instances class"] == 0
    longest = "moorage_queue_longest_wait_seconds"
    assert seen[f"{longest} class"] == 0 < seen[f"{longest} lab"] < 60
    assert seen["moorage_share_not_honoured T4 class"] == 1
    assert found["shares"].level == "warning"
    assert "class's share of T4 cannot be honoured" in found["shares"].message


async def test_service_that_gets_no_records_lags_and_is_not_ready(cell, port, monkeypatch):
    await cell.add_host("gpu-1", inert=True)
    monkeypatch.setattr(metrics, "MOST_BEHIND_S", 0)
    with monkeypatch.context() as deaf:
        deaf.setattr(Follower, "take", lambda self, record, stored: None)
        await cell.send("host.cordon", {"name": "gpu-1"})
        await cell.bus.nats.publish(cell.bus.subjects.of("host.list"), b"{}", reply="_INBOX.x")

        assert await readyz_says(port, "it has read") == 503
        seen = await scrape(port)
        assert (seen["moorage_ledger_lag"], seen["moorage_ready"]) == (1, 0)
        assert seen["moorage_requests_in_progress"] >= 1
    assert await readyz_says(port, "ready") == 200


async def test_alerts_and_docs_name_only_what_is_exported(cell, port):
    await cell.add_host("gpu-1", gpus=["T4"], inert=True)
    await cell.client.create_project("lab", share={"T4": 1})
    await cell.client.create_instances(vm("web"), wait=False)
    vitals = Vitals()
    async with (
        serving_endpoints(Address("127.0.0.1", 0), vitals) as of_gateway,
        serving(cell.bus, vitals=vitals) as http,
    ):
        await http.get("/healthz")
        seen = [key.split() for key in await scrape(port) | await scrape(of_gateway.port)]
    names = {name for name, *_ in seen if name.startswith("moorage_")}
    names |= {family.name for family in measure_loads((), Discovery())}
    (group,) = yaml.safe_load((ROOT / "deploy/alerts.yml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])

    assert set() < set(re.findall(r"moorage_\w+", expressions)) <= names
    for name, values in re.findall(
        r'(moorage_\w+)\{(?:state|kind|verb|cause)=~?"(.*?)"', expressions
    ):
        assert set(values.split("|")) <= {v for own, *labels in seen if own == name for v in labels}
    documented = re.findall(r"`(moorage_\w+)", (ROOT / "docs/reference/metrics.md").read_text())
    assert set(documented) == {re.sub("_(bucket|count|sum)$", "", name) for name in names}
