"""What a plan for room costs, beside an explained refusal, on a fleet whose cards are in pieces."""

import contextlib
import random
import time
from statistics import median

from moorage.client import NoCapacity
from moorage.messages.commands import DeleteInstances, UpdateProject
from moorage.messages.operations import DELETE_INSTANCES, UPDATE_PROJECT
from moorage.simulation.obedient_hosts import ObedientHosts
from tests.harness import host, offline, pool, vm

HOSTS = 1000
CARDS_A_HOST = 4
REQUESTS = 100
PLACES = {"T4-2Q": 8, "T4-4Q": 4, "T4-8Q": 2}


async def compare(report, runs):
    """In CPU time, offline, since a round trip would only add the same to both. Each plan is
    carried out, so the next one meets a fleet that has changed."""
    cell, hosts = _fragmented(random.Random(1))
    cell.suggests_moves = False
    refusals, advised, plans, moves = [], [], [], []
    for number in range(REQUESTS):
        large = {"name": f"large{number}", "gpu": "T4-16Q", "disks_mib": (1024,)}
        refusals.append(_timed(cell, vm(**large))[0])
        cell.suggests_moves = True
        advised.append(_timed(cell, vm(**large))[0])
        cell.suggests_moves = False
        seconds, batch = _timed(cell, vm(**large, make_room=True))
        plans.append(seconds)
        moves.append(len(batch.moves))
        hosts.catch_up()
        for _ in cell.reconcile():
            hosts.catch_up()
    if not all(moves):
        raise RuntimeError("a request needed no move")
    report.line("A plan for one instance, on 1,000 fragmented hosts", _ms(plans), "ms")
    report.line("  its moves", moves, "")
    report.line("  an explained refusal that names no moves", _ms(refusals), "ms")
    report.line("  against that", [median(plans) / median(refusals)], "times", at_most=20)
    report.line("  a refusal that says which moves would do", _ms(advised), "ms")


def _fragmented(dice):
    """Every card is filled with one size, and then about half of each card's guests leave."""
    cell = offline(
        host(
            "gpu", count=HOSTS, cpus=128, gpus=["T4"] * CARDS_A_HOST, storage=[pool(size_gib=4000)]
        )
    )
    hosts, cards = ObedientHosts(cell), {}
    cell.obey(UPDATE_PROJECT, UpdateProject(name="default", min_run_s=0))
    for number in range(HOSTS * CARDS_A_HOST):
        profile, places = dice.choice(list(PLACES.items()))
        small = vm(
            f"small{number}",
            gpu=profile,
            count=places,
            host=f"gpu-{number // CARDS_A_HOST + 1}",
            disks_mib=(dice.choice([10, 20, 40]) * 1024,),
            restartable=dice.random() < 0.8,
        )
        cards[number] = [each.name for each in cell.create(small).instances]
    hosts.catch_up()
    for names in cards.values():
        if leaving := tuple(name for name in names[1:] if dice.random() < 0.5):
            cell.obey(DELETE_INSTANCES, DeleteInstances(names=leaving))
    hosts.catch_up()
    return cell, hosts


def _timed(cell, request):
    started, batch = time.process_time(), None
    with contextlib.suppress(NoCapacity):
        batch = cell.create(request)
    if bool(batch) != request.make_room:
        raise RuntimeError(f"{request.name} was {'placed' if batch else 'refused'}")
    return time.process_time() - started, batch


def _ms(seconds):
    return [1000 * each for each in seconds]
