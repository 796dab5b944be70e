"""What the agent relies on in an mdev driver besides, for cards without virtual functions."""

import errno
import uuid

import pytest
from msgspec.structs import replace

from moorage.agent.errors import HostError
from moorage.domain.gpus.card_use import CardUse, holding, vacancies
from tests.agent.gpus.contract import VgpuContract, as_many_as_fit, largest, smallest
from tests.agent.gpus.rig import wanted


def type_folder(sysfs, card, profile):
    types = f"class/mdev_bus/{card}/mdev_supported_types"
    if profile.type_id:
        return f"{types}/{profile.type_id}"
    folders = (f"{types}/{each}" for each in sysfs.entries(types))
    return next(each for each in folders if sysfs.read(f"{each}/name").strip() == profile.name)


def available(sysfs, card, model):
    return {
        profile.name: int(sysfs.read(f"{type_folder(sysfs, card, profile)}/available_instances"))
        for profile in model.profiles
    }


class MdevContract(VgpuContract):
    async def test_counts_shrink_as_the_planner_expects(self, rig, cards):
        for card, model in cards:
            use = CardUse(model)
            for profile in (smallest(model), largest(model), *model.profiles):
                counted = {each.name: vacancies(use, each.name) for each in model.profiles}
                assert available(rig.sysfs, card, model) == counted
                if counted[profile.name]:
                    await rig.claim(wanted(card, profile.name))
                    use = holding(use, profile)

    async def test_an_id_of_another_type_is_neither_used_nor_removed(self, rig, cards):
        card, model = cards[0]
        theirs = wanted(card, model.profiles[0].name)
        ours = replace(theirs, profile=model.profiles[1].name)
        await (await rig.stranger()).claim(theirs)

        with pytest.raises(HostError, match="is taken by"):
            await rig.claim(ours)
        await rig.release(ours)
        await rig.release(replace(theirs, card="another"))

        assert (await rig.held())[theirs.id].profile == theirs.profile

    async def test_an_mdev_is_released_though_the_notes_are_lost(self, rig, cards):
        card, model = cards[0]
        vgpu = wanted(card, smallest(model).name)
        await rig.claim(vgpu)

        await (await rig.stranger()).release(vgpu)

        assert await rig.held() == {}

    async def test_the_kernel_refuses_with_these_errnos(self, rig, cards):
        sysfs, (card, model) = rig.sysfs, cards[0]
        folder = type_folder(sysfs, card, largest(model))
        vgpu, *_ = vgpus = as_many_as_fit(card, model, largest(model))
        await rig.claim(*vgpus)

        for call, *codes in (
            # A driver that leaves the counting to the kernel gives EUSERS.
            (
                lambda: sysfs.write(f"{folder}/create", str(uuid.uuid4())),
                errno.ENOSPC,
                errno.EUSERS,
            ),
            (lambda: sysfs.write(f"{folder}/create", vgpu.id), errno.EEXIST),
            (lambda: sysfs.write(f"{folder}/create", "not-a-uuid"), errno.EINVAL),
            (lambda: sysfs.write(f"{folder}/available_instances", "1"), errno.EACCES),
            (lambda: sysfs.write(f"bus/mdev/devices/{uuid.uuid4()}/remove", "1"), errno.ENOENT),
            (lambda: sysfs.read(f"{folder}/create"), errno.EACCES),
            (lambda: sysfs.read(folder), errno.EISDIR),
            (lambda: sysfs.entries(f"{folder}/device_api"), errno.ENOTDIR),
            (lambda: sysfs.resolve(f"class/mdev_bus/{card}/physfn"), errno.ENOENT),
        ):
            with pytest.raises(OSError) as refusal:
                call()
            assert refusal.value.errno in codes

    async def test_links_lead_from_a_device_to_its_type_and_back(self, rig, cards):
        sysfs, (card, model) = rig.sysfs, cards[0]
        folder, vgpu = type_folder(sysfs, card, smallest(model)), wanted(card, smallest(model).name)
        device = f"bus/mdev/devices/{vgpu.id}"

        await rig.claim(vgpu)

        assert sysfs.resolve(f"{device}/mdev_type") == sysfs.resolve(folder)
        assert sysfs.resolve(f"{folder}/devices/{vgpu.id}") == sysfs.resolve(device)
        assert sysfs.resolve(device) == f"{sysfs.resolve(f'class/mdev_bus/{card}')}/{vgpu.id}"
