"""Mistakes in the guards against a store that has gone back, and against a cloned host."""

from unittest.mock import patch

from moorage.domain.fleet.hosts import Claimant
from moorage.supervisor.decisions import restore_merge
from moorage.supervisor.decisions.restore_evidence import Evidence
from moorage.supervisor.roll_call import RollCall
from tests.simulator import workload
from tests.simulator.bugs.planting import caught_as
from tests.simulator.faults import hosts, network, store

_MOVES = [workload.move_cold, workload.move_live, workload.release, workload.start]


@caught_as("pause missed", [store.store_goes_back], _MOVES)
def believing_that_the_ledger_holds_any_record():
    async def holds(roll_call, host, point):
        return True

    return patch.object(RollCall, "holds", holds)


@caught_as("pause missed", [store.store_goes_back], [workload.create_instances, workload.reboot])
def answering_hosts_before_the_roll_call_is_over():
    async def go_on(roll_call, deadline):
        pass

    return patch.object(RollCall, "require_over", go_on)


@caught_as("pause missed", [store.store_goes_back], [workload.cordon])
def forgetting_what_a_service_has_read():
    async def go_on(service, point):
        pass

    return patch("moorage.runtime.starting._pause_if_lost", go_on)


@caught_as("paused for nothing", [network.echoes], _MOVES)
def knowing_only_a_hosts_last_record():
    async def holds(roll_call, host, point):
        return point.seq == roll_call._cell.generations.get(host)

    return patch.object(RollCall, "holds", holds)


@caught_as("does not converge", [store.restore_from_an_export], [workload.create_instances])
def adopting_nothing():
    return patch.object(restore_merge, "of_adoption", lambda *_, **__: ())


@caught_as("runs twice", [store.restore_from_an_export], _MOVES)
def believing_the_export_over_the_hosts():
    def take_in(evidence, host, reported, known_until):
        pass

    return patch.object(Evidence, "_take_in", take_in)


@caught_as("runs twice", [hosts.clone], [workload.cordon])
def knowing_a_host_by_its_notes_alone():
    return patch.object(Claimant, "is_same_boot", lambda one, other: one.identity == other.identity)


@caught_as("runs twice", [hosts.clone, network.host_partition], [workload.cordon])
def giving_a_silent_hosts_place_to_other_hardware():
    return patch.object(Claimant, "is_same_machine", lambda a, b: a.identity == b.identity)
