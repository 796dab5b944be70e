"""What the agent relies on in a card of any kind, simulated or real.

Subclass one of these with a fixture `rig`, which is started. Its cards start empty. Only devices
made here are removed.
"""

import asyncio
import contextlib
from itertools import count

import pytest
from msgspec.structs import replace

from moorage.agent.domains import PciDevices
from moorage.agent.errors import HostError
from moorage.agent.gpus.kind import CardNotReady
from moorage.domain.gpus.card_use import NO_START, CardUse, holding, open_starts, vacancies
from moorage.domain.gpus.cards import Vgpu
from tests.agent.gpus.rig import Fuse, wanted


def smallest(model):
    return min(model.profiles, key=lambda profile: profile.size)


def largest(model):
    return max(model.profiles, key=lambda profile: profile.size)


def as_many_as_fit(card, model, profile):
    return [wanted(card, profile.name) for _ in range(vacancies(CardUse(model), profile.name))]


def anywhere(vgpu):
    return replace(vgpu, start=None)


def run_a_stranger_on(rig, hostdev):
    pci = isinstance(hostdev, PciDevices)
    devices = {"pci": hostdev.addresses} if pci else {"vgpus": [hostdev]}
    rig.machine.hypervisor.add_foreign_domain("squatter", 1, 512, **devices)


class CardContract:
    @pytest.fixture
    async def cards(self, rig):
        cards = await rig.cards()
        assert cards, (await rig.discover()).skipped
        return cards

    async def test_a_claim_gives_the_same_device_however_often_it_is_made(self, rig, cards):
        for card, model in cards:
            vgpu = wanted(card, smallest(model).name)
            first = await rig.claim(vgpu)

            await rig.start()

            assert await rig.claim(vgpu) == first
            await rig.release(vgpu)
            await rig.release(vgpu)
            assert await rig.held() == {}

    async def test_a_card_is_the_same_empty_used_or_full(self, rig, cards):
        for card, model in cards:
            vgpus = as_many_as_fit(card, model, largest(model))
            for vgpu in vgpus:
                await rig.claim(vgpu)
                # A newcomer has no memory of the empty card.
                assert await (await rig.stranger()).cards() == cards
            assert await rig.cards() == cards
            await rig.release(*vgpus)

    async def test_a_device_that_another_domain_runs_on_is_not_given_out(self, rig, cards):
        card, model = cards[0]
        vgpu = wanted(card, smallest(model).name)
        (theirs,) = await rig.claim(vgpu)
        run_a_stranger_on(rig, theirs)

        try:
            outcome = await rig.claim(vgpu)
        except HostError as error:
            assert "in use by the domain squatter" in str(error)
        else:
            assert theirs not in outcome

    async def test_a_card_or_profile_that_is_not_there_is_waited_for(self, rig, cards):
        card, model = cards[0]
        vgpu = wanted(card, smallest(model).name)

        with pytest.raises(CardNotReady, match="no such card"):
            await rig.claim(replace(vgpu, card="another"))
        with pytest.raises(CardNotReady, match="does not offer"):
            await rig.claim(replace(vgpu, profile="another"))


class VgpuContract(CardContract):
    """For the kinds on which devices are made. The first card takes two of its smallest."""

    async def test_a_vgpu_is_seen_under_its_id_until_it_is_released(self, rig, cards):
        for card, model in cards:
            profile = smallest(model)
            vgpu = wanted(card, profile.name)

            await rig.claim(vgpu)
            ((id, held),) = (await rig.held()).items()
            assert (id, anywhere(held)) == (vgpu.id, Vgpu(card, profile.name, profile.size))

            await rig.release(vgpu)
            assert await rig.held() == {}

    async def test_the_planner_counts_as_the_driver_does(self, rig, cards):
        for card, model in cards:
            use = CardUse(model)
            for profile in (largest(model), smallest(model), *model.profiles[:4], largest(model)):
                if starts := open_starts(use, profile.name):
                    start = None if starts[0] == NO_START else starts[0]
                    await rig.claim(vgpu := wanted(card, profile.name, start))
                    assert (await rig.held())[vgpu.id].start == start
                    use = holding(use, profile, starts[0])
                else:
                    with pytest.raises(HostError, match="no room"):
                        await rig.claim(wanted(card, profile.name))

    async def test_a_full_card_refuses_until_a_vgpu_is_released(self, rig, cards):
        for card, model in cards:
            profile = largest(model)
            held, extra = as_many_as_fit(card, model, profile), wanted(card, profile.name)
            await rig.claim(*held)

            with pytest.raises(HostError, match=f"{profile.name} vGPU on card {card}.*no room"):
                await rig.claim(extra)

            await rig.release(held[0])
            await rig.claim(extra)
            assert extra.id in await rig.held()

    async def test_a_foreign_vgpu_is_counted_and_left_alone(self, rig, cards):
        card, model = cards[0]
        profile = smallest(model)
        theirs = await (await rig.stranger()).claim(wanted(card, profile.name))
        ours = wanted(card, profile.name)

        assert await rig.claim(ours) != theirs
        await rig.release(ours)

        (left,) = (await rig.held()).values()
        assert anywhere(left) == Vgpu(card, profile.name, profile.size)

    async def test_a_vgpu_that_another_domain_runs_on_is_not_removed(self, rig, cards):
        card, model = cards[0]
        vgpu = wanted(card, smallest(model).name)
        run_a_stranger_on(rig, *await rig.claim(vgpu))

        with contextlib.suppress(HostError):
            await rig.release(vgpu)

        assert len(await rig.held()) == 1

    async def test_vgpus_that_a_reboot_took_are_made_again(self, rig, cards):
        vgpus = [wanted(card, smallest(model).name) for card, model in cards]
        await rig.claim(*vgpus)
        before = await rig.held()

        rig.reboot()
        await rig.start()

        assert await rig.held() == {}
        await rig.claim(*vgpus)
        assert await rig.held() == before

    async def test_a_claim_from_before_a_reboot_releases_nobody_elses_vgpu(self, rig, cards):
        card, model = cards[0]
        ours = wanted(card, smallest(model).name)
        await rig.claim(ours)
        rig.reboot()
        stranger = await rig.stranger()
        await stranger.discover()
        await stranger.claim(wanted(card, ours.profile))

        await rig.release(ours)

        assert len(await rig.held()) == 1

    @pytest.mark.parametrize("goes_on", [True, False], ids=["resumed", "deleted"])
    async def test_an_agent_killed_at_any_step_leaks_nothing(self, rig, cards, goes_on):
        card, model = cards[0]
        for steps in count(1):
            # On a positioned card, the first one's start is not the first that is free.
            starts = smallest(model).starts[1::-1] or (None, None)
            vgpus = [wanted(card, smallest(model).name, start) for start in starts]
            fuse = Fuse(steps)
            with contextlib.suppress(asyncio.CancelledError):
                await rig.start(fuse)
                await rig.claim(*vgpus)
                await rig.release(*vgpus)

            await rig.start()
            if goes_on:
                await rig.claim(*vgpus)
                assert (await rig.held()).keys() == {vgpu.id for vgpu in vgpus}
            await rig.release(*vgpus)

            assert (await rig.held(), rig.partitions()) == ({}, [])
            if not fuse.is_blown:
                break
        assert steps > 8, "each vGPU is noted, made, removed and struck out"


class PositionedContract(VgpuContract):
    """For cards that are handed over, for MIG or for mixed sizes."""

    async def test_a_vgpu_is_made_at_whichever_start_is_claimed(self, rig, cards):
        card, model = cards[0]
        for profile in (smallest(model), model.profiles[2], largest(model)):
            for start in profile.starts[-4:]:
                await rig.claim(vgpu := wanted(card, profile.name, start))

                assert await rig.held() == {vgpu.id: Vgpu(card, profile.name, profile.size, start)}
                await rig.release(vgpu)
                assert rig.partitions() == []

    async def test_after_a_reboot_each_returns_to_its_start_in_any_order(self, rig, cards):
        card, model = cards[0]
        profile = smallest(model)
        vgpus = [wanted(card, profile.name, profile.starts[at]) for at in (-1, 0, 1)]
        await rig.claim(*vgpus)
        before = await rig.held()

        rig.reboot()
        await (await rig.start()).discover()
        await rig.claim(*reversed(vgpus))

        assert await rig.held() == before
