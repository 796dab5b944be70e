"""How busy each guest's vGPUs were at the last survey. None of this goes to the ledger."""

from collections.abc import Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric

from moorage.agent.gpus.discovery import Discovery
from moorage.domain.gpus.cards import profile_key
from moorage.domain.sizes import MIB
from moorage.messages.reports import DesiredClaim
from moorage.messages.views import GpuLoad

_LABELS = ("project", "instance_name", "gpu", "card", "profile")
"""Prometheus keeps `instance` for the target that it scrapes."""


def loads_of(claim: DesiredClaim, found: Discovery) -> Iterator[GpuLoad]:
    """Of its vGPUs that run. NVML does not tell a guest's like vGPUs on one card apart, so they are
    taken in order."""
    untold = [
        (card, profile_key(profile.name), load)
        for card, loads in found.loads.items()
        for load in loads
        if load.domain == claim.instance
        if (profile := found.seen[card].reading.offer.profiles.get(load.type_id))
    ]
    for index, vgpu in enumerate(claim.gpus):
        wanted = vgpu.card, profile_key(vgpu.profile)
        if own := next((each for each in untold if each[:2] == wanted), None):
            untold.remove(own)
            yield GpuLoad(index, vgpu.card, vgpu.profile, own[2].percent, own[2].memory_mib)


def measure_loads(claims: Iterable[DesiredClaim], found: Discovery) -> Iterable[Metric]:
    busy = GaugeMetricFamily(
        "moorage_vgpu_load_ratio", "How much of its time a vGPU computes.", labels=_LABELS
    )
    memory = GaugeMetricFamily(
        "moorage_vgpu_memory_used_bytes", "What a guest uses of a vGPU's memory.", labels=_LABELS
    )
    for claim in claims:
        for load in loads_of(claim, found):
            labels = claim.project, claim.name, str(load.gpu), load.card, load.profile
            if load.load_percent is not None:
                busy.add_metric(labels, load.load_percent / 100)
            if load.memory_used_mib is not None:
                memory.add_metric(labels, load.memory_used_mib * MIB)
    return busy, memory
