"""Mistakes in the guards of a resume, and of what a store or a host has forgotten."""

from unittest.mock import patch

from msgspec.structs import replace

from moorage.agent import surveys
from moorage.agent.guests.moves import Moves
from moorage.agent.link.exchange import Link
from moorage.agent.notes import Notes, Run
from moorage.scheduler.user_data import UserData
from moorage.state.cell import Cell
from moorage.supervisor import cloud_init, roll_call
from moorage.supervisor.decisions import restore_merge
from moorage.supervisor.decisions.restore_evidence import Evidence
from tests.simulator import workload
from tests.simulator.bugs import ambushes
from tests.simulator.bugs.planting import caught_as

_CALM = [workload.add_image]


@caught_as("pause missed", [ambushes.store_from_before_a_host_joined], _CALM)
def listening_only_for_the_hosts_in_the_ledger():
    return patch.object(roll_call, "_MOST_FOR_STRANGERS_S", 0)


@caught_as("stopped unasked", [ambushes.store_from_before_a_migration], _CALM)
def resuming_while_a_guest_migrates():
    real = surveys.host_memory_of
    return patch.object(surveys, "host_memory_of", lambda last, domains, _: real(last, domains, ()))


@caught_as("data lost", [ambushes.store_from_the_middle_of_a_move_whose_hosts_are_off], _CALM)
def taking_a_fenced_host_for_one_that_has_seen_nothing():
    return patch.object(Cell, "is_unheard", lambda cell, name: False)


@caught_as("runs twice", [ambushes.store_from_before_a_move_that_failed], _CALM)
def taking_up_a_move_that_the_ledger_has_lost():
    return patch.object(Notes, "forget_lost_work", lambda notes, claims: None)


@caught_as("pause missed", [ambushes.resume_without_the_hosts_that_joined_later], _CALM)
def taking_a_resume_to_have_heard_every_host():
    def has_accounted_for(cell, ledger, name):
        return cell.former_ledgers.get(ledger, 0) > 0

    return patch.object(Cell, "has_accounted_for", has_accounted_for)


@caught_as("does not converge", [ambushes.store_without_user_data], _CALM)
def leaving_lost_user_data_on_its_host():
    async def take_back(seeds, instance):
        pass

    return patch.object(cloud_init._Seeds, "_take_back", take_back)


@caught_as("leaked", [ambushes.services_crash_as_an_instance_is_removed], _CALM)
def never_sweeping_user_data():
    async def sweep(user_data):
        pass

    return patch.object(UserData, "sweep", sweep)


@caught_as("stopped unasked", [ambushes.source_forgets_a_migration], _CALM)
def trusting_empty_notes_that_a_guest_has_not_left():
    async def migrate(moves, claim, *args, **options):
        run = Run(
            epoch=claim.epoch, order=0, phase="running", boot_id=await moves._guests.boot_id()
        )
        moves._notes.pages.runs.setdefault(claim.instance, run)
        return await real(moves, claim, *args, **options)

    real = Moves._migrate
    return patch.object(Moves, "_migrate", migrate)


@caught_as("runs twice", [ambushes.clone_joins_a_store_that_has_lost_its_original], _CALM)
def letting_the_first_machine_have_a_host_that_the_store_has_lost():
    real = Link._known
    return patch.object(Link, "_known", lambda link: replace(real(link), former_hardware=""))


@caught_as("runs twice", [ambushes.target_falls_silent_before_its_guest_arrives], _CALM)
def believing_an_account_from_before_a_guest_arrived():
    return patch.object(Evidence, "expecting", lambda evidence, cell, id: [])


@caught_as(
    "data lost", [ambushes.store_from_before_a_disk_was_attached_to_a_guest_now_released], _CALM
)
def forgetting_the_disks_of_a_released_instance():
    return patch.object(restore_merge, "of_attachment", lambda *_, **__: ())
