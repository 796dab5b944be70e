"""A cell's state as a value. Indexes and rooms are left out, since they follow from the rows."""

from datetime import datetime

from msgspec import Struct

from moorage.domain.fleet.hosts import Host
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import HostName, InstanceId, PoolId, VolumeId
from moorage.domain.networks import Network
from moorage.domain.projects import Project
from moorage.domain.restores import HostMemory, Restore
from moorage.domain.storage.images import Image
from moorage.domain.storage.snapshots import Snapshot
from moorage.domain.storage.volumes import Pool, Volume
from moorage.domain.times import TimeSetting
from moorage.state.cell import Cell
from moorage.state.mix import SavedDemand
from moorage.state.requests import SavedRequests


class Checkpoint(Struct, frozen=True, kw_only=True):
    ledger: str
    seq: int
    head_id: str
    format: int
    last_opening: int
    last_lease_change: int = 0
    last_cut: int
    restore: Restore | None
    is_paused: bool
    former_ledgers: dict[str, int]
    requests: SavedRequests
    demand: SavedDemand
    last_fencing: datetime | None
    time_settings: tuple[TimeSetting, ...] = ()
    generations: dict[HostName, int]
    quotable: dict[HostName, list[tuple[int, str]]]
    hosts: list[Host]
    pools: dict[PoolId, Pool]
    projects: list[Project]
    images: list[Image]
    networks: list[Network]
    instances: list[Instance]
    volumes: list[Volume]
    snapshots: dict[VolumeId, Snapshot]
    stale: list[tuple[tuple[InstanceId, int], Instance]]
    host_memories: dict[HostName, HostMemory]


def checkpoint_of(cell: Cell) -> Checkpoint:
    """Rows are frozen, so this is quick, and later records do not change it."""
    return Checkpoint(
        ledger=cell.ledger,
        seq=cell.seq,
        head_id=cell.head_id,
        format=cell.format,
        last_opening=cell.last_opening,
        last_lease_change=cell.last_lease_change,
        last_cut=cell.last_cut,
        restore=cell.restore,
        is_paused=cell.is_paused,
        former_ledgers=dict(cell.former_ledgers),
        requests=cell.requests.dump(),
        demand=cell.demand.dump(),
        last_fencing=cell.last_fencing,
        time_settings=cell.time_settings,
        generations=dict(cell.generations),
        quotable={host: list(records) for host, records in cell.quotable.items()},
        hosts=list(cell.hosts.values()),
        pools=dict(cell.pools.items()),
        projects=list(cell.projects.values()),
        images=list(cell.images.values()),
        networks=list(cell.networks.values()),
        instances=list(cell.instances.values()),
        volumes=list(cell.volumes.values()),
        snapshots=dict(cell.snapshots.items()),
        stale=list(cell.stale.items()),
        host_memories=dict(cell.host_memories.items()),
    )


def cell_of(checkpoint: Checkpoint) -> Cell:
    cell = Cell()
    cell.ledger, cell.seq, cell.head_id = checkpoint.ledger, checkpoint.seq, checkpoint.head_id
    cell.restore, cell.is_paused = checkpoint.restore, checkpoint.is_paused
    cell.format, cell.last_opening = checkpoint.format, checkpoint.last_opening
    cell.last_cut, cell.last_lease_change = checkpoint.last_cut, checkpoint.last_lease_change
    cell.requests.load(checkpoint.requests)
    cell.demand.load(checkpoint.demand)
    cell.last_fencing = checkpoint.last_fencing
    cell.time_settings = checkpoint.time_settings
    cell.generations = dict(checkpoint.generations)
    cell.quotable = {host: list(records) for host, records in checkpoint.quotable.items()}
    cell.former_ledgers = dict(checkpoint.former_ledgers)
    for host in checkpoint.hosts:
        cell.hosts.put(host.name, host)
    for id, pool in checkpoint.pools.items():
        cell.pools.put(id, pool)
    for project in checkpoint.projects:
        cell.projects.put(project.name, project)
    for image in checkpoint.images:
        cell.images.put(image.key, image)
    for network in checkpoint.networks:
        cell.networks.put(network.name, network)
    for instance in checkpoint.instances:
        cell.instances.put(instance.id, instance)
    for volume in checkpoint.volumes:
        cell.volumes.put(volume.id, volume)
    for volume_id, snapshot in checkpoint.snapshots.items():
        cell.snapshots.put(volume_id, snapshot)
    for key, stale in checkpoint.stale:
        cell.stale.put(key, stale)
    for name, memory in checkpoint.host_memories.items():
        cell.host_memories.put(name, memory)
    cell.touched.clear()
    return cell
