"""Maximum flow, which says how many members fit when hosts share racks and pools."""

from collections import defaultdict, deque
from itertools import pairwise


class FlowGraph:
    def __init__(self) -> None:
        self._left: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def connect(self, start: str, end: str, capacity: int) -> None:
        self._left[start][end] = capacity
        self._left[end][start] = 0

    def flow(self, start: str, end: str) -> int:
        return self._left[end].get(start, 0)

    def fill(self, source: str, sink: str, limit: int) -> int:
        """Send up to `limit`, preferring what was connected first, and return how much went."""
        sent = 0
        # What cannot reach the sink once never can again, since no later path passes through it.
        dead = {source}
        for first in list(self._left[source]):
            while sent < limit and self._left[source][first] and first not in dead:
                if path := self._path(first, sink, dead):
                    edges = list(pairwise([source, *path]))
                    amount = min(limit - sent, *(self._left[start][end] for start, end in edges))
                    for start, end in edges:
                        self._left[start][end] -= amount
                        self._left[end][start] += amount
                    sent += amount
        return sent

    def _path(self, first: str, sink: str, dead: set[str]) -> list[str] | None:
        paths = {first: [first]}
        frontier = deque([first])
        while frontier:
            node = frontier.popleft()
            for onward, left in self._left[node].items():
                if left and onward not in paths and onward not in dead:
                    paths[onward] = [*paths[node], onward]
                    if onward == sink:
                        return paths[sink]
                    frontier.append(onward)
        dead.update(paths)
        return None
