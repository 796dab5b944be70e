"""Fragmentation Gradient Descent, written from its paper, as a baseline for the packing trace.

Weng et al., "Beware of Fragmentation: Scheduling GPU-Sharing Workloads with Fragmentation Gradient
Descent" (USENIX ATC 2023), section 3. A node's fragmentation is the free GPU that a task could not
use, in expectation over the commonest tasks. Each task goes where that grows the least.
As in the paper, FGD is told the popularity of tasks in advance, and its measure ignores memory.

Kubernetes has only whole scores from 0 to 100, so its authors' scheduler rounds the gradient, and
leaves the many ties to a fixed random order of the nodes. That packs about a point better than
exact gradients do, so it is done here too.
"""

import math
import random
from collections import Counter
from functools import cache
from operator import itemgetter

WHOLE_GPU = 1000
TYPICAL = 0.95
"""The commonest kinds of task, up to this part of all tasks, stand for the workload."""


def place(nodes, pods, population, seed):
    """For each pod, a reply as `moorage plan` gives it."""
    typical, nodes = _typical(population), random.Random(seed).sample(nodes, len(nodes))

    @cache
    def fragmentation(model, cpu, free):
        return sum(weight * _unusable(task, model, cpu, free) for task, weight in typical)

    @cache
    def best_way(task, model, cpu, free):
        before = fragmentation(model, cpu, free)
        left = {way: _after(free, way, task[2]) for way in _ways(task, model, cpu, free)}
        gains = ((before - fragmentation(model, cpu - task[0], f), way) for way, f in left.items())
        return max(((_score(gain), way) for gain, way in gains), key=itemgetter(0), default=None)

    cpu, memory = [each.cpu for each in nodes], [each.memory for each in nodes]
    cards = [[WHOLE_GPU] * each.gpus for each in nodes]
    states = [(each.model, each.cpu, (WHOLE_GPU,) * each.gpus) for each in nodes]
    for pod in pods:
        task = _task(pod)
        ways = {state: best_way(task, *state) for state in set(states)}
        offers = (
            (way, index)
            for index, state in enumerate(states)
            if (way := ways[state]) and memory[index] >= pod.memory
        )
        if (best := max(offers, key=lambda each: each[0][0], default=None)) is None:
            yield {"error": "no node fits"}
            continue
        (_, positions), index = best
        by_size = sorted(range(len(cards[index])), key=cards[index].__getitem__)
        chosen = [by_size[position] for position in positions]
        for card in chosen:
            cards[index][card] -= pod.share
        cpu[index] -= pod.cpu
        memory[index] -= pod.memory
        states[index] = nodes[index].model, cpu[index], tuple(sorted(cards[index]))
        gpus = [{"card": str(card)} for card in chosen]
        yield {"instances": [{"host": nodes[index].name, "gpus": gpus}]}


def _score(gain):
    return int(100 / (1 + math.exp(-gain / WHOLE_GPU)))


def _task(pod):
    return pod.cpu, pod.gpus, pod.share, pod.models


def _typical(pods):
    typical, covered = [], 0
    for task, count in Counter(map(_task, pods)).most_common():
        if covered < TYPICAL * len(pods):
            typical.append((task, count))
            covered += count
    return [(task, count / covered) for task, count in typical]


def _unusable(task, model, cpu, free):
    """All of it, if the task cannot run there or wants no GPU. Otherwise the cards' small rests."""
    _, gpus, share, _ = task
    if not (gpus and _ways(task, model, cpu, free)):
        return sum(free)
    return sum(each for each in free if each < share)


def _ways(task, model, cpu, free):
    """Each is the positions of the cards that it takes. `free` is sorted."""
    needs_cpu, gpus, share, models = task
    fitting = [position for position, each in enumerate(free) if each >= share]
    if needs_cpu > cpu or (models and model not in models) or len(fitting) < gpus:
        return []
    return [(position,) for position in fitting] if gpus == 1 else [tuple(fitting[:gpus])]


def _after(free, positions, share):
    return tuple(sorted(each - share * (index in positions) for index, each in enumerate(free)))
