import asyncio

from moorage.client import CreateNetwork
from tests.cli.program import Program
from tests.harness import vm


async def test_instances_with_addresses_are_listed_in_groups(cell, tmp_path):
    await cell.add_host("gpu-1")
    await cell.client.create_project("my-lab")
    await cell.client.create_network(CreateNetwork(name="default", subnet="10.0.8.0/24"))
    labels = {"role": "a-b", "note": "{{ 6 * 7 }}"}
    for request in (
        vm("web", networks=("default",)),
        vm("web", networks=("default",), project="my-lab"),
        vm("db", networks=("default",), project="my-lab", labels=labels),
        vm("unreachable"),
    ):
        await cell.client.create_instances(request)
    run = Program(cell.nats.url, tmp_path).json

    listed = await asyncio.to_thread(run, "inventory --list")

    hosts = listed.pop("_meta")["hostvars"]
    assert {name: each["ansible_host"] for name, each in hosts.items()} == {
        "web.default": "10.0.8.1",
        "web.my-lab": "10.0.8.2",
        "db": "10.0.8.3",
    }
    assert sorted(listed["project_my_lab"]["hosts"]) == ["db", "web.my-lab"]
    assert listed["label_role_a_b"] == {"hosts": ["db"]}
    assert hosts["db"]["moorage_labels"] == labels | {"note": {"__ansible_unsafe": "{{ 6 * 7 }}"}}
    web = await asyncio.to_thread(run, "inventory --host web --project my-lab")
    assert web == hosts["web.my-lab"]
