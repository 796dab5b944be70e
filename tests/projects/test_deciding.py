"""Projects and members, on the services' tables with no NATS."""

import json

import pytest
from msgspec.structs import replace

from moorage.client import Conflict, Forbidden, NoCapacity, NotFound
from moorage.control.tables import COMMANDS
from moorage.messages import operations as ops
from moorage.messages.commands import (
    AttachVolume,
    ChangeMember,
    CreateProject,
    DeleteInstances,
    DeleteProject,
    DeleteVolume,
)
from moorage.replay.rerun import again
from moorage.simulation.inputs import read_inputs
from moorage.simulation.simulate import Simulation
from moorage.state.deciding.draft import drafting
from moorage.state.deciding.tables import propose_command
from moorage.state.history.checkpoint import cell_of, checkpoint_of
from moorage.state.requests import Committed
from tests.harness import host, offline, vm, volume


@pytest.fixture
def cell():
    cell = offline(host("gpu-1", gpus=["T4"], storage=[{}]))
    for project, user in (("lab", "alice"), ("class", "bob")):
        cell.obey(ops.CREATE_PROJECT, CreateProject(name=project))
        cell.obey(ops.ADD_MEMBER, ChangeMember(name=project, user=user))
    return cell


def proposed(cell, member, command, request_id=None):
    context = replace(cell.context(request_id), actor=f"user:{member}", member=member)
    return propose_command(COMMANDS, ops.CREATE_INSTANCES, command, context)


def take_out(cell, project, user):
    cell.obey(ops.REMOVE_MEMBER, ChangeMember(name=project, user=user))


def test_names_and_groups_are_unique_within_a_project_only(cell):
    for project in ("default", "lab", "class"):
        cell.create(vm("web", project=project, anti_affinity="front", disks_mib=(1,)))
        cell.obey(ops.CREATE_VOLUME, volume("data", project=project))

    with pytest.raises(Conflict, match="an instance named web exists"):
        cell.create(vm("web", project="lab"))
    with pytest.raises(NoCapacity, match="has a member of group front"):
        cell.create(vm("other", project="lab", anti_affinity="front"))
    with pytest.raises(NoCapacity, match="has a volume named data already"):
        cell.obey(ops.CREATE_VOLUME, volume("data", project="lab"))
    restored = cell_of(checkpoint_of(cell.cell))
    assert set(restored.instances_named.terms()) == {"web", "lab/web", "class/web"}
    assert restored.project("lab").members == ("alice",)


def test_labels_choose_within_the_project(cell):
    for project in ("default", "lab"):
        cell.create(vm("web", project=project, labels={"tier": "front"}))

    cell.obey(ops.DELETE_INSTANCES, DeleteInstances(labels={"tier": "front"}))

    assert [each.full_name for each in cell.cell.instances.values() if each.deleting] == ["web"]


@pytest.mark.parametrize("project", ["default", "class"])
def test_no_reference_reaches_the_volume_of_another_project(cell, project):
    id = cell.obey(ops.CREATE_VOLUME, volume("data", project="lab")).volume
    cell.create(vm("web", project=project))

    for reference in (id, "data", "data@gpu-1", "lab/data", "lab.data", "../lab/data"):
        for operation, command in (
            (ops.ATTACH_VOLUME, AttachVolume(volume=reference, instance="web")),
            (ops.DELETE_VOLUME, DeleteVolume(volume=reference)),
            (ops.CREATE_INSTANCES, vm("new", volumes=(reference,))),
        ):
            with pytest.raises(NotFound, match="there is no volume"):
                cell.obey(operation, command.in_project(project))


def test_a_project_is_deleted_only_when_it_is_empty(cell):
    cell.create(vm("web", project="lab"))

    for name, why in (("lab", "still has 1 instance;"), ("default", "every cell has")):
        with pytest.raises(Conflict, match=why):
            cell.obey(ops.DELETE_PROJECT, DeleteProject(name=name))
    cell.obey(ops.DELETE_PROJECT, DeleteProject(name="class"))
    with pytest.raises(NotFound, match="there is no project 'class'"):
        cell.create(vm("web", project="class"))
    with pytest.raises(NotFound, match="has no member 'alcie'; did you mean alice"):
        take_out(cell, "lab", "alcie")


def test_a_command_that_loses_a_race_with_a_removal_is_forbidden(cell):
    proposal = proposed(cell, "alice", vm("web", project="lab"))
    with drafting(cell.cell):
        decision = proposal.attempt(cell.cell, cell.now)
    assert again(cell.cell, decision, cell.now).places[0].name == "lab/web"

    take_out(cell, "lab", "alice")

    with pytest.raises(Forbidden):
        cell.commit(proposal)
    assert "alice is no member" in again(cell.cell, decision, cell.now).refusal


def test_each_member_has_request_ids_of_their_own(cell):
    asked = vm("web", project="lab")
    cell.create(vm("web", request_id="one"))
    cell.commit(proposed(cell, "alice", asked, "one"))
    cell.commit(proposed(cell, "bob", vm("web", project="class"), "one"))

    assert len(cell.cell.instances) == 3
    assert isinstance(cell.commit(proposed(cell, "alice", asked, "one")), Committed)
    with pytest.raises(Forbidden):
        cell.commit(proposed(cell, "bob", asked, "one"))
    take_out(cell, "lab", "alice")
    with pytest.raises(Forbidden):
        cell.commit(proposed(cell, "alice", asked, "one"))


@pytest.mark.parametrize(
    ("fields", "is_named"),
    [
        ({"project": "lab"}, True),
        ({"project": "class"}, False),
        ({"project": "lab", "owner": "otto"}, False),
    ],
)
def test_a_refusal_names_only_what_its_readers_may_see(cell, fields, is_named):
    cell.create(vm("small", project="lab", gpu="T4-1Q"))

    with pytest.raises(NoCapacity, match="locked to") as refused:
        cell.create(vm("large", gpu="T4-8Q", **fields))

    assert ("small" in refused.value.message) == is_named


def test_simulate_tells_namesakes_apart(tmp_path):
    fleet = {"hosts": [host("gpu-1")], "projects": [{"name": "lab"}]}
    job = {"name": "web", "vcpus": 1, "memory_mib": 64, "at_s": 0}
    jobs = [{"runs_s": 20}, {"runs_s": 10, "project": "lab"}, {"runs_s": 1, "project": "none"}]
    (tmp_path / "fleet").write_text(json.dumps(fleet))
    (tmp_path / "jobs").write_text("\n".join(json.dumps(job | each) for each in jobs))
    cell, workload = read_inputs(tmp_path / "fleet", tmp_path / "jobs", "usable")
    simulation = Simulation(cell)

    lines = [(type(each).__name__, each.at_s, each.project) for each in simulation.run(workload)]

    assert lines[2:] == [("Refused", 0, "none"), ("Ended", 10, "lab"), ("Ended", 20, "default")]
    counts = {name: each[:2] for name, each in simulation.usage().projects.items()}
    assert counts == {"default": (1, 0), "lab": (1, 0), "none": (0, 1)}
