"""The NVML adapter on the real nvidia-ml-py. Only the shared library beneath that is replaced."""

import contextlib
import sys
import threading

import pynvml
import pytest

from moorage.agent.errors import HostError
from moorage.agent.gpus.nvidia import processes
from moorage.agent.gpus.nvidia.binding import Binding
from moorage.agent.gpus.nvidia.nvml import CardBroken, VgpuLoad
from tests.agent.gpus.contract import PositionedContract
from tests.agent.gpus.nvidia.library import Library
from tests.agent.gpus.rig import PARTITIONS, Rig, card, simulated, wanted

CARD, OTHER = "0000:3b:00.0", "0000:3c:00.0"
DOMAIN = "0b1c2d3e-0000-4000-8000-00000000000a"
MANAGED = card("H100", "vendor-vfio", mig="managed")
MIXED = card("A10", "sriov-mdev", mixed_sizes=True)


class Bindings:
    """`Nvml`, with no process between."""

    def __init__(self):
        self._of_card = {}

    def __getattr__(self, name):
        def call(card, *arguments):
            return getattr(self._of_card.setdefault(card, Binding(card)), name)(*arguments)

        return call


@pytest.fixture
def install(monkeypatch):
    libraries = []

    def install(sim, **options):
        libraries.append(library := Library(sim, **options))
        monkeypatch.setattr(pynvml, "CDLL", {"libnvidia-ml.so.1": library}.__getitem__)
        return library

    monkeypatch.setattr(pynvml, "nvmlLib", None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    watching = set()
    watch = Binding.watch
    monkeypatch.setattr(Binding, "watch", lambda self, on: watching.add(self) or watch(self, on))
    yield install
    for binding in watching:  # In the product its process ends, and so lets go of the card.
        with contextlib.suppress(HostError):
            watch(binding, False)
    assert [bug for library in libraries for bug in library.bugs] == []


async def rig_of(sim):
    def gpus_on(sysfs, fuse):
        changes = ("create_partition", "destroy_partition")
        return sim.gpus_on(sysfs, fuse.guard(Bindings(), *changes) if fuse else Bindings())

    rig = await Rig(sim.machine, gpus_on, sim.reboot, lambda: [*sim.inspect().partitions]).start()
    await rig.discover()
    return rig


class TestThroughTheBinding(PositionedContract):
    @pytest.fixture(params=[MANAGED, MIXED], ids=["mig", "mixed"])
    async def rig(self, request, install):
        install(sim := simulated(request.param))
        return await rig_of(sim)


@pytest.mark.parametrize(
    "entry",
    [MANAGED, MIXED, "T4", card("A100", "sriov-mdev", partitions=PARTITIONS)],
    ids=["mig", "mixed", "time-sliced", "by hand"],
)
async def test_it_tells_what_the_driver_has_and_lets_go_of_an_empty_card(install, entry):
    library = install(sim := simulated(entry))
    rig = await rig_of(sim)

    told, true = Binding(CARD).describe(), sim.nvml.describe(CARD)

    assert (told, library.users) == (true, 0)
    assert await rig.cards() == [(CARD, sim.host.gpus.cards[0].offered)]


async def test_a_partition_gets_its_largest_compute_instance_and_loses_it_first(install):
    library = install(sim := simulated(MANAGED))
    rig, vgpu = await rig_of(sim), wanted(CARD, "H100-2-20C", 4)

    await rig.claim(vgpu)
    assert list(library.compute_instances.values()) == [1]
    await rig.release(vgpu)

    assert (library.compute_instances, rig.partitions()) == ({}, [])


async def test_a_mode_that_is_only_pending_is_a_failure(install):
    install(sim := simulated(MANAGED)).pending_mig = True

    found = await (await rig_of(sim)).discover()

    assert "NVML says" in found.skipped[CARD]
    assert sim.driver.state.enabled == set(), "functions would keep the mode off for good"


async def test_a_driver_from_before_some_calls_still_serves(install):
    new = ("nvmlVgpuTypeGetMaxInstancesPerGpuInstance", "nvmlDeviceGetVgpuHeterogeneousMode")
    install(sim := simulated(MANAGED), lacks=new)
    rig = await rig_of(sim)

    await rig.claim(wanted(CARD, "H100-3-40C", 4))

    assert [each.start for each in rig.partitions()] == [4]


def test_xids_are_heard_while_it_watches_and_remembered_after(install):
    library, binding = install(sim := simulated("T4")), Binding(CARD)
    sim.driver.raise_xid(CARD, 48)
    assert binding.watch(True) == set()

    sim.driver.raise_xid(CARD, 13)
    sim.driver.raise_xid(CARD, 79)

    assert (binding.watch(False), library.users) == ({13, 79}, 0)
    assert (binding.watch(True), library.users) == ({13, 79}, 1)


@pytest.mark.parametrize(
    ("entry", "profile", "percent"), [(MIXED, "A10-24Q", 87), (MANAGED, "H100-7-80C", None)]
)
async def test_memory_past_4_gib_is_told_whole(install, entry, profile, percent):
    install(sim := simulated(entry))
    await (await rig_of(sim)).claim(wanted(CARD, profile, 0))
    (vgpu,) = sim.sysfs.inspect()
    sim.hypervisor.users_of_devices = lambda: dict.fromkeys(sim.driver.state.vgpus, DOMAIN)
    sim.nvml.work[DOMAIN] = 87, 20_000

    assert Binding(CARD).loads() == [VgpuLoad(DOMAIN, vgpu.type_id, percent, 20_000)]


def test_a_lost_card_is_an_error_that_says_so(install):
    install(sim := simulated("T4"))
    sim.driver.fail(CARD)

    with pytest.raises(CardBroken, match="GPU is lost"):
        Binding(CARD).describe()


def program(load):
    """The real one, but for what loading the library does."""
    run = "runpy.run_module('moorage.agent.gpus.nvidia.binding', run_name='__main__')"
    return sys.executable, "-c", f"import os, runpy, sys, pynvml; pynvml.CDLL = {load}; {run}"


def test_a_card_whose_library_hangs_or_crashes_holds_up_no_other(monkeypatch):
    """The third card's library is absent, and says so on standard output."""
    absent = "(os.write(1, b'no driver'), open('/no/such/library'))"
    faults = "{'hangs': __import__('signal').pause, 'dies': lambda: os._exit(1)}"
    acts = f"{faults}.get(sys.argv[1], lambda: {absent})"
    monkeypatch.setattr(processes, "_PROGRAM", program(f"lambda name: {acts}()"))

    with processes.real_nvml() as nvml:
        hung = threading.Thread(target=pytest.raises, args=(HostError, nvml.enable_mig, "hangs"))
        hung.start()
        with pytest.raises(HostError, match="has died"):
            nvml.describe("dies")
        assert nvml.describe(OTHER) is None
        with pytest.raises(HostError, match="Library Not Found"):
            nvml.enable_mig(OTHER)
        assert hung.is_alive()
    hung.join()


def test_a_read_that_hangs_is_given_up_and_not_tried_again_at_once(monkeypatch):
    monkeypatch.setattr(processes, "_PROGRAM", program("lambda name: __import__('signal').pause()"))
    monkeypatch.setattr(processes, "_READ_LIMIT_S", 0.01)

    with processes.real_nvml() as nvml:
        for call in (nvml.describe, nvml.enable_mig):
            with pytest.raises(CardBroken, match="no result"):
                call(CARD)
