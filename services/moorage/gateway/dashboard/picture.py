"""The whole fleet at one moment, in as few bytes as the dashboard's map can do with."""

from collections import Counter, defaultdict
from datetime import datetime
from itertools import chain, repeat
from typing import NamedTuple

from msgspec import Raw, Struct

from moorage.domain.fleet.hosts import Host
from moorage.domain.gpus.card_use import CardUse, all_vacancies
from moorage.domain.guests.specs import Shape
from moorage.domain.names import natural_order
from moorage.domain.storage.volumes import is_shared
from moorage.gateway.dashboard.finding import Row, in_trouble, rows_of, states_of
from moorage.gateway.scout import ToldMoment
from moorage.gateway.usage import HostUsage, Usage, added_up, hosts_of, usage_of_host, uses_in
from moorage.messages.codec import encode
from moorage.messages.history import Entry
from moorage.messages.wording import show_cordon
from moorage.state.cell import Cell
from moorage.state.views.hosts import host_view

_MOST_TROUBLED = 8


class Block(NamedTuple):
    profile: str
    size: int
    instance: str | None
    start: int | None


class Bar(Struct, frozen=True, omit_defaults=True):
    id: str
    model: str
    capacity: int
    vgpus: list[Block]
    problem: str = ""
    stranded: str | None = None
    """Why what is free is of no use, if it is not."""
    cordon: str = ""
    is_positioned: bool = False
    reserved: list[Block] = []
    """For instances that wait. They may lie on vGPUs that have yet to go."""


class Tile(Struct, frozen=True, kw_only=True):
    name: str
    state: str
    problem: str
    rival: str
    mismatches: tuple[str, ...]
    cordoned: bool
    cordon_reason: str
    maintenance: bool
    draining: bool
    is_open: bool
    node_pool: str
    rack: str | None
    vcpus: int
    free_vcpus: int
    memory_mib: int
    free_memory_mib: int
    instances: list[str]
    cards: list[Bar]


class Storage(Struct):
    """A shared pool, or all local pools of one name."""

    name: str
    shared: bool
    pools: int = 0
    size_mib: int = 0
    claimed_mib: int = 0
    free_mib: int = 0


class Line(Struct, frozen=True):
    """An entry without its event, which for a batch can be most of a MiB."""

    seq: int
    time: datetime
    kind: str
    actor: str
    text: str


class Picture(Struct, frozen=True, kw_only=True):
    seq: int
    time: datetime | None
    is_paused: bool
    usage: Usage
    hosts: list[Raw]
    fits: dict[str, dict[str, int]]
    """By model and profile, on the hosts that take new instances."""
    asked_for: list[str]
    """The profiles of the shapes that the cell has placed."""
    storage: list[Storage]
    states: dict[str, int]
    not_running: dict[str, str]
    """The states of those that hold something on a host."""
    troubled: list[Row]
    """The first few."""
    in_trouble: int
    recent: list[Line]


class _Drawn(NamedTuple):
    version: object
    tile: Raw
    usage: HostUsage
    cards: tuple[tuple[CardUse, bool], ...]
    """What is left of each, and whether the host takes new instances."""


class Painter:
    """Keeps each host's last tile, since few hosts differ between one picture and the next."""

    def __init__(self) -> None:
        self._drawn: dict[str, _Drawn] = {}
        self._last: tuple[str, bytes] | None = None

    def picture(self, moment: ToldMoment) -> bytes:
        """Everyone who watches the present asks for the same one."""
        last = self._last
        if last is None or last[0] != moment.cell.head_id:
            last = self._last = moment.cell.head_id, self._paint(moment)
        return last[1]

    def _paint(self, moment: ToldMoment) -> bytes:
        cell, drawn = moment.cell, dict[str, _Drawn]()
        shapes = frozenset(cell.demand.shapes)
        for host, is_open in sorted(hosts_of(cell), key=lambda pair: natural_order(pair[0].name)):
            drawn[host.name] = self._draw(cell, host, shapes, is_open=is_open)
        self._drawn = drawn
        states = states_of(cell)
        troubled = in_trouble(cell, states)
        picture = Picture(
            seq=cell.seq,
            time=moment.time,
            is_paused=cell.is_paused,
            usage=added_up([each.usage for each in drawn.values()]),
            hosts=[each.tile for each in drawn.values()],
            fits=_fits(Counter(chain.from_iterable(each.cards for each in drawn.values()))),
            asked_for=sorted({gpu.profile for shape in shapes for gpu in shape.gpus}),
            storage=_storage(cell),
            states=Counter(states.values()),
            not_running={
                cell.instances[id].full_name: state
                for id, state in states.items()
                if state != "running" and cell.instances[id].claims
            },
            troubled=rows_of(cell, troubled[:_MOST_TROUBLED]),
            in_trouble=len(troubled),
            recent=list(map(line_of, moment.recent)),
        )
        return encode(picture)

    def _draw(self, cell: Cell, host: Host, shapes: frozenset[Shape], *, is_open: bool) -> _Drawn:
        reserved = _reserved(cell, host) if cell.reservations_on[host.name] else {}
        version = (cell.ledger, cell.generations[host.name], shapes, reserved)
        if (kept := self._drawn.get(host.name)) and kept.version == version:
            return kept
        view = host_view(cell, host)
        names = (cell.instances[id].full_name for id in cell.instances_on[host.name])
        tile = Tile(
            name=view.name,
            state=view.state,
            problem=view.problem,
            rival=view.rival,
            mismatches=view.mismatches,
            cordoned=view.cordoned,
            cordon_reason=view.cordon_reason,
            maintenance=view.maintenance,
            draining=view.draining,
            is_open=is_open,
            node_pool=view.node_pool,
            rack=view.meta.get("rack"),
            vcpus=view.vcpus,
            free_vcpus=view.free_vcpus,
            memory_mib=view.memory_mib,
            free_memory_mib=view.free_memory_mib,
            instances=sorted(names, key=natural_order),
            cards=[
                Bar(
                    card.id,
                    card.model,
                    card.capacity,
                    [
                        Block(each.profile, each.size, each.instance, each.start)
                        for each in card.vgpus
                    ],
                    card.problem,
                    None if card.cordoned else use.cause,
                    show_cordon(card.cordon_reason) * card.cordoned,
                    card.sharing == "positioned",
                    reserved.get(card.id, []),
                )
                for card, use in zip(
                    view.cards, uses_in(cell.unclaimed(host.name), shapes), strict=True
                )
            ],
        )
        usage = usage_of_host(host, cell.unclaimed(host.name), shapes, is_open=is_open)
        cards = tuple(zip(cell.rooms[host.name].cards, repeat(is_open)))
        return _Drawn(version, Raw(encode(tile)), usage, cards)


def _fits(cards: Counter[tuple[CardUse, bool]]) -> dict[str, dict[str, int]]:
    """From the number of cards that are alike, and whether their hosts take new instances."""
    fits = defaultdict[str, Counter[str]](Counter)
    for (card, is_open), alike in cards.items():
        for profile, count in all_vacancies((card,)).items():
            fits[card.model.name][profile] += count * alike * is_open
    return dict(sorted(fits.items()))


def _reserved(cell: Cell, host: Host) -> dict[str, list[Block]]:
    """By card."""
    blocks = defaultdict[str, list[Block]](list)
    for instance in (cell.instances[id] for id in sorted(cell.reservations_on[host.name])):
        for gpu in instance.reservation.gpus if instance.reservation else ():
            blocks[gpu.card].append(Block(gpu.profile, gpu.size, instance.full_name, gpu.start))
    return blocks


def line_of(entry: Entry) -> Line:
    return Line(entry.seq, entry.time, entry.kind, entry.actor, entry.text)


def _storage(cell: Cell) -> list[Storage]:
    totals: dict[tuple[str, bool], Storage] = {}
    for id, pool in cell.pools.items():
        key = (id, True) if is_shared(id) else (pool.name, False)
        total = totals.setdefault(key, Storage(pool.name, is_shared(id)))
        total.pools += 1
        total.size_mib += pool.size_mib
        total.claimed_mib += cell.claimed_mib[id]
        total.free_mib += max(cell.free_mib(id), 0)
    return sorted(totals.values(), key=lambda each: (each.name, each.shared))
