"""The attributes that hosts have: their versions, Nomad's names for them, and slips."""

import pytest

from moorage.client import Invalid, NoCapacity
from moorage.messages.operations import CREATE_VOLUME
from moorage.planning.constraints.operators import compile_constraint, parse_constraint
from tests.harness import host, offline, pool, vm, volume

GPU = host(
    "gpu",
    gpus=["T4"],
    gpu_driver="570.124.03",
    reserved_cpus=4,
    storage=[pool()],
    meta={"rack": "a", "least": "570.86.10", "driver": "570.124.03", "gpu_type": "t4"},
    attributes={
        "kernel.version": "5.14.0-427.13.1.el9_4.x86_64",
        "os.version": "9.10",
        "libvirt.version": "10.0.0",
        "plugins.host_volume.lvm.version": "1.0.0-rc2",
    },
)


def holds(text):
    return compile_constraint(parse_constraint(text))(offline(GPU).cell.host("gpu"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("attr.gpu.driver.version >= 570.86.10", True),
        ("attr.gpu.driver.version >= 1000", False),
        ("attr.gpu.driver.version <= 570.124.3.0", True),
        ("attr.gpu.driver.version >= ${meta.least}", True),
        ("meta.least < ${attr.gpu.driver.version}", True),
        ("attr.kernel.version >= 5.14", True),
        ("attr.kernel.version >= 5.4", True),
        ("attr.kernel.version > 5.14.0-70", True),
        ("attr.os.version > 9.4", True),
        ("attr.libvirt.version < 9.7.0", False),
        ("attr.plugins.host_volume.lvm.version < 1.0", True),
        ("attr.plugins.host_volume.lvm.version < v1.0.0-rc10", True),
        ("meta.driver >= 570.86.10", False),
    ],
)
def test_reported_versions_are_ordered_as_versions_and_other_values_as_in_nomad(text, expected):
    assert holds(text) is expected


@pytest.mark.parametrize(
    "text",
    [
        "${attr.unique.hostname} = gpu",
        "${attr.kernel.name} = linux",
        "${attr.kernel.arch} = x86_64",
        "${attr.cpu.arch} = amd64",
        "${attr.cpu.arch} = x86_64",
        "${attr.cpu.numcores} = 64",
        "${attr.cpu.reservablecores} = 60",
        f"${{attr.memory.totalbytes}} = {256 * 2**30}",
        "meta.rack = \N{LEFT DOUBLE QUOTATION MARK}a\N{RIGHT DOUBLE QUOTATION MARK}",
    ],
)
def test_nomads_common_attributes_exist_and_exclude_a_host(text):
    assert holds(text)
    with pytest.raises(NoCapacity):
        offline(GPU).create(vm("web", constraints=(parse_constraint(text.replace("=", "!=")),)))


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("meta.rak != a", "did you mean meta.rack?"),
        ("meta.Rack != a", "did you mean meta.rack?"),
        ("meta.rcak is_not_set", "did you mean meta.rack?"),
        ("meta.gpu-type != t4", "did you mean meta.gpu_type?"),
        ("meta.rack != ${meta.rak}", "did you mean meta.rack?"),
        ("attr.rack != a", "did you mean meta.rack?"),
        ("meta.kernel.name != linux", "did you mean attr.kernel.name?"),
        ("attr.unique.host_name != gpu", "did you mean attr.unique.hostname?"),
        ("attr.gpu.modles is_not_set", "did you mean attr.gpu.models?"),
        ("attr.consul.datacenter != a", "moorage host show"),
        ("attr.gpu.driver.version >= R570", "is not a version"),
    ],
)
def test_a_slip_in_a_constraint_is_refused_with_what_was_meant(text, cure):
    planner, constraints = offline(GPU, host("other")), (parse_constraint(text),)

    with pytest.raises(Invalid) as of_instance:
        planner.create(vm("web", constraints=constraints))
    with pytest.raises(Invalid) as of_volume:
        planner.obey(CREATE_VOLUME, volume("data", constraints=constraints))

    assert cure in of_instance.value.message
    assert cure in of_volume.value.message


def test_a_slip_in_what_a_group_is_spread_by_is_refused():
    with pytest.raises(Invalid, match=r"did you mean meta\.rack"):
        offline(GPU).create(vm("web", anti_affinity="db", spread_by="meta.rak"))


@pytest.mark.parametrize(
    "text",
    [
        "meta.maintenance != yes",
        "meta.team-b is_not_set",
        "meta.row2 != x",
        "attr.gpu.models is_not_set",
    ],
)
def test_a_request_may_keep_off_what_no_host_has_yet(text):
    planner = offline(host("cpu", meta={"rack": "a", "team-a": "yes", "row1": "x"}))

    batch = planner.create(vm("web", constraints=(parse_constraint(text),)))

    assert batch.instances[0].host == "cpu"
