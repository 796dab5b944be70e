import pytest

from moorage.planning.gpus.stranding import GpuUse, gpu_use, total
from moorage.scheduler.decisions.instances.create import shape_of
from tests.harness import GIB, host, offline, vm


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [
        ([{"gpu": "T4-4Q"}], None),
        ([{"gpu": "T4-8Q"}], "fragments"),
        ([{"gpu": "T4-4Q:4"}], "fragments"),
        ([{"gpu": "T4-8Q"}, {"gpu": "T4-4Q", "vcpus": 7}], "cpu"),
        ([{"gpu": "T4-4Q", "memory_mib": 13 * GIB}], "memory"),
        ([{"gpu": "T4-4Q", "vcpus": 7}, {"gpu": "T4-4C"}], None),
        ([{}], None),
    ],
)
def test_free_gpu_is_stranded_only_if_no_shape_that_wants_the_card_can_use_it(wanted, cause):
    planner = offline(host("gpu-1", cpus=8, memory_mib=16 * GIB, gpus=["T4", "A10"]))
    planner.create(vm("web", gpu="T4-4Q"))
    shapes = [shape_of(planner.cell, vm("next", **fields)) for fields in wanted]

    t4, a10 = uses = gpu_use(planner.cell.rooms["gpu-1"], shapes)

    assert (t4, a10) == (GpuUse(1, 0.25, 0.75 if cause else 0, cause), GpuUse(1, 0, 0))
    assert total(uses) == GpuUse(2, 0.25, t4.stranded)
