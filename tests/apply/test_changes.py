"""A file makes what is missing, and changes what differs."""

import pytest

from moorage.client import Conflict, CreateVolume, NoCapacity, UpdateInstances
from tests.apply.examples import KEY, WHOLE, one
from tests.harness import pool, vm


async def test_a_file_makes_a_cell_and_a_repeat_records_nothing(cell, apply):
    assert await apply(WHOLE) == [
        "create image tiny",
        "create project lab",
        "update project lab",
        "create network default",
        "create volume data",
        "create instance desk-1",
        "create instance desk-2",
        "create instance db",
    ]
    lab = await cell.client.project("lab")
    assert (lab.share, lab.limits, lab.members) == ({"T4": 1}, {"memory_mib": 65536}, ("ada",))
    assert {each.state for each in await cell.client.instances(all_projects=True)} == {"running"}

    asked = [d.asked for record in await cell.records() for d in record.decisions if d.asked]
    assert await apply(WHOLE) == []
    assert [d.asked for r in await cell.records() for d in r.decisions if d.asked] == asked


async def test_edits_reach_running_guests_without_a_restart(cell, apply, machine):
    await apply(WHOLE)
    edited = WHOLE
    for old, new in {
        "count: 2": "count: 3\n    owner: bo\n    preemptible: true",
        "role: desk": "term: fall",
        "disks: [1GiB]": "disks: [2GiB]",
        "size: 1GiB": "size: 3GiB",
        "[ada]": "[bo]",
        "memory: 64GiB": "vcpus: 8",
    }.items():
        edited = edited.replace(old, new)

    await apply(edited)

    lab = cell.client.in_project("lab")
    desks = await lab.instances(labels={"term": "fall"})
    assert [(d.owner, d.preemptible, d.labels, d.disks[1].size_mib) for d in desks] == 3 * [
        ("bo", True, {"term": "fall"}, 2048)
    ]
    project = await lab.project("lab")
    assert (project.members, project.limits) == (("bo",), {"vcpus": 8})
    assert (await lab.volume("data")).size_mib == 3072
    assert [machine.hypervisor.starts(name) for name in ("desk-1", "db")] == [1, 1]


@pytest.mark.parametrize(
    "edit",
    [
        ("password: one", "password: two"),
        (f"[{KEY}]", "[]"),
        ("labels:", "restartable: true\n    labels:"),
    ],
    ids=["user data", "keys", "a switch"],
)
async def test_an_edit_is_seen_once_and_shows_no_secret(apply, plan, edit):
    await apply(WHOLE)

    assert "password" not in repr((await plan(WHOLE.replace(*edit))).changes)
    assert await apply(WHOLE.replace(*edit)) == ["update instance desk-1", "update instance desk-2"]


async def test_a_preemptible_instance_can_stay_restartable(cell, apply):
    await apply(one("preemptible: true"))

    await apply(one("restartable: true"))

    web = await cell.client.instance("web")
    assert (web.preemptible, web.restartable) == (False, True)


async def test_a_rosters_rows_keep_their_own(cell, apply):
    rows = f"each: [{{name: ada, owner: ada, ssh_keys: [{KEY}], labels: {{a: b}}}}, {{name: bo}}]"
    await apply(one(rows))
    await cell.client.delete_instances("ada")

    assert await apply(one(rows)) == ["create instance ada"]
    assert await apply(one(rows.replace(KEY, ""))) == ["update instance ada"]


async def test_a_batch_that_settled_for_fewer_is_left_so(cell, apply):
    await apply(one("count: 3\n    min_count: 1\n    gpus: [{profile: T4-16Q}]"))

    assert len(await cell.client.instances()) == 2


async def test_only_a_running_guest_needs_leave_to_restart(cell, apply, plan, machine):
    await apply(one())
    larger = one("gpus: [{profile: T4-4Q}]")

    with pytest.raises(Conflict, match=r"line 2: this would restart web \(gpus: none -> 1 x T4-4Q"):
        (await plan(larger)).require_no_restart()
    await cell.client.stop_instances("web")
    (await plan(larger)).require_no_restart()
    await apply(larger)

    web = await cell.client.instance("web")
    assert (web.state, len(web.gpus), machine.hypervisor.starts("web")) == ("stopped", 1, 0)


LOSSES = [
    ("image: tiny", "image: other", "line 16: a new image would erase the boot disk of desk-1"),
    ("image: tiny", "#", "line 11: a new image would erase"),
    ("disks: [1GiB]", "disks: [512MiB]", "line 17: desk-1-disk1 has 1 GiB, and making it"),
    ("disks: [1GiB]", "#", "line 11: leaving out desk-1-disk1 would erase it"),
    ("disks: [1GiB]", "disks: [1GiB, 1GiB]", "line 17: desk-1 has no disk desk-1-disk2"),
    ("size: 1GiB", "size: 1MiB", "line 9: data has 1 GiB, and making it smaller would erase"),
    ("count: 2", "count: 2\n    tpm: yes", r"line 14: .*\(tpm: false -> true\)"),
    ("networks: [default]", "networks: []", "line 19: desk-1 is running; stop it"),
    ("10.0.8.1}", "10.0.8.9}", "line 5: network default cannot be changed"),
    ("sha256: a", "sha256: b", "line 7: image tiny cannot be changed"),
]


async def test_what_would_lose_something_is_refused_at_its_line(apply, plan):
    await apply(WHOLE)

    for old, new, refusal in LOSSES:
        with pytest.raises(Conflict, match=refusal):
            await plan(WHOLE.replace(old, new), prune=True)


async def test_of_what_the_file_did_not_make_only_what_it_states_is_changed(cell, apply):
    await cell.client.create_instances(
        vm("web", gpu="T4-4Q", owner="ada", labels={"a": "b"}, user_data="#!/bin/sh\n")
    )
    before = await cell.client.instance("web")
    entry = "{name: web, vcpus: 2, memory: 4GiB, priority: 3}"

    assert await apply(f"instances: [{entry}]") == ["update instance web"]

    web = await cell.client.instance("web")
    assert (web.priority, web.owner, web.labels, web.gpus, web.seed_id) == (
        (3, "ada", {"a": "b"}, before.gpus, None)
    )


async def test_protection_is_lifted_only_in_so_many_words(cell, apply):
    await apply(one())
    await cell.client.update_instances(UpdateInstances(names=("web",), protect=True))

    assert await apply(one()) == []
    assert await apply(one("protect: false")) == ["update instance web"]


async def test_two_projects_trade_shares_in_one_run(cell, apply):
    projects = "projects: [{{name: a, share: {{T4: {}}}}}, {{name: b, share: {{T4: {}}}}}]"
    await apply(projects.format(0.5, 1.5))

    await apply(projects.format(2, 0))

    assert (await cell.client.project("a")).share == {"T4": 2}


async def test_a_volume_is_attached_to_an_instance_that_exists(cell, apply):
    await apply(one())
    await cell.client.create_volume(CreateVolume(name="data", size_mib=8))

    await apply(one("volumes: [data]"))

    assert (await cell.client.volume("data")).instance == "web"


async def test_a_refusal_by_the_cell_has_its_line_and_says_how_far_the_run_came(plan):
    made = await plan(one() + "  - {name: huge, vcpus: 1, memory: 9TiB}\n")

    with pytest.raises(NoCapacity, match=r"(?s)line 6: cannot place huge.*1 of 2 changes") as error:
        await made.carry_out()
    assert error.value.detail["line"] == 6


async def test_a_guest_that_is_started_after_the_plan_is_not_restarted(cell, apply, plan, machine):
    await apply(one())
    await cell.client.stop_instances("web")
    made = await plan(one().replace("vcpus: 1", "vcpus: 2"))
    await cell.client.start_instances("web")

    with pytest.raises(Conflict, match="a resize would restart it"):
        await made.carry_out()
    assert machine.hypervisor.starts("web") == 2


async def test_keys_alone_do_not_replace_the_user_data_of_anothers_instance(cell, plan):
    await cell.client.create_instances(vm("web", vcpus=1, memory_mib=1024, user_data="#!/bin/sh\n"))

    with pytest.raises(Conflict, match="state both user_data and ssh_keys"):
        await plan(one(f"ssh_keys: [{KEY}]"))


async def test_volumes_go_where_their_instance_can_have_them(cell, apply):
    await cell.add_host("cpu", storage=[pool()])
    volumes = "volumes: [{name: a, size: 8MiB}, {name: b, size: 8MiB}, {name: c, size: 8MiB}]\n"
    gpu = "gpus: [{profile: T4-4Q}]\n    "

    await apply(volumes.replace(", {name: c, size: 8MiB}", "") + one(f"{gpu}volumes: [a, b]"))
    await apply(volumes + one(f"{gpu}volumes: [a, b, c]"))

    assert {(each.host, each.instance) for each in await cell.client.volumes()} == {
        ("gpu-1", "web")
    }
