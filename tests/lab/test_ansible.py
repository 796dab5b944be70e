import asyncio
import json

from moorage.client import CreateNetwork
from tests.cli.program import Program
from tests.harness import running_cell, vm
from tests.lab.ansible import run_ansible


async def test_ansible_reads_the_inventory_and_takes_a_label_for_text(tmp_path):
    async with running_cell(tmp_path) as cell:
        await cell.add_host("gpu-1")
        await cell.client.create_network(CreateNetwork(name="default", subnet="192.0.2.0/24"))
        labels = {"role": "web", "note": "{{ 6 * 7 }}"}
        await cell.client.create_instances(vm("web", networks=("default",), labels=labels))
        moorage = Program(cell.nats.url, tmp_path)

        listed = await asyncio.to_thread(run_ansible, moorage, "ansible-inventory", "--list")
        debug = ("label_role_web", "-m", "debug", "-a", "msg='<{{ moorage_labels.note }}>'")
        shown = await asyncio.to_thread(run_ansible, moorage, "ansible", *debug)

    assert json.loads(listed)["project_default"] == {"hosts": ["web"]}
    assert json.loads(listed)["_meta"]["hostvars"]["web"]["ansible_host"] == "192.0.2.1"
    assert "<{{ 6 * 7 }}>" in shown
