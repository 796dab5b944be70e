"""The order in which hosts are offered the members of a batch."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from moorage.domain.ids import HostName
from moorage.domain.storage.volumes import is_shared
from moorage.planning.gpus.packing import Choice
from moorage.planning.scoring import Offer, Score
from moorage.planning.trial import Trial

_COMPARED_FOR_STORAGE = 32
"""Room for new disks only settles ties, which is not worth a look at thousands of hosts."""


class Bid(NamedTuple):
    """The lowest wins."""

    score: Score
    storage_shortage: int
    """Minus the MiB that are free for new disks, if there are any."""
    free_vcpus: int
    host: HostName
    choice: Choice


def bids(trial: Trial) -> Iterator[Bid]:
    """The best bid of an open host, again and again. One that was given a member bids anew."""
    hosts, admission = trial.cell.hosts, trial.admission
    has_disks = bool(trial.need.new_disks_mib)

    def bid(offer: Offer, name: HostName) -> Bid:
        if not has_disks:
            return Bid(offer.score, 0, offer.free_vcpus, name, offer.choice)
        # A shared pool counts as it was before the batch. Hosts that wait in line would otherwise
        # keep an older, larger figure for it, and win every tie.
        pools = trial.pools(hosts[name]).items()
        free = (trial.cell.free_mib(id) if is_shared(id) else mib for id, mib in pools)
        return Bid(offer.score, -max(free, default=0), offer.free_vcpus, name, offer.choice)

    in_use = {placement.host for placement in trial.placements}
    line = sorted(bid(offer, name) for name in in_use if (offer := trial.offer(name)))
    untried = (
        bid(offer, name)
        for name in trial.ranked_hosts()
        if admission[name] is None and name not in in_use and not trial.is_crowded(hosts[name])
        if (offer := trial.offer(name))
    )
    shortest = _COMPARED_FOR_STORAGE if has_disks else 1
    upcoming = next(untried, None)
    while upcoming or line:
        while upcoming and (len(line) < shortest or upcoming < line[0]):
            heapq.heappush(line, upcoming)
            upcoming = next(untried, None)
        best, placed = heapq.heappop(line), len(trial.placements)
        if not trial.is_crowded(hosts[best.host]):
            yield best
        if len(trial.placements) > placed and (offer := trial.offer(best.host)):
            heapq.heappush(line, bid(offer, best.host))
