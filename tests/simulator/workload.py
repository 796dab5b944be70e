"""What users do: every command of the client, at random, from a view of the cell that is old."""

import asyncio
import contextlib
import itertools
from functools import partial

import structlog
from msgspec.structs import replace

from moorage import client
from moorage.domain.errors import MoorageError, OutcomeUnknown
from tests.simulator.checks.violations import require
from tests.simulator.world import GIB

IMAGE = client.AddImage(name="tiny", source="/tiny", sha256="0" * 64, format="raw", size_mib=64)
PATIENCE = client.Patience(busy_s=3, reply_s=12, absent_s=1, hosts_s=3)

log = structlog.get_logger()

COMMANDS = {}
"""Each command, and how often it is given beside the others."""


def command(weight):
    """The function returns a call of the client that still lacks its request id."""

    def register(choose):
        COMMANDS[choose] = weight
        return choose

    return register


class NothingToActOn(Exception):
    pass


class Users:
    def __init__(self, world, client, checkers, commands):
        self.world = world
        self.dice = dice = world.dice
        self.client = client
        self.instances = []
        self.volumes = []
        self.hosts = []
        self.snapshots = []
        self.images = []
        self._checkers = checkers
        self._numbers = itertools.count(1)
        self._commands = list(commands)
        self._weights = [weight * dice.choice([0.2, 1, 1, 3]) for weight in commands.values()]

    async def work(self, seconds, opening):
        """Give commands for that long, without waiting for one to end before the next."""
        loop = asyncio.get_running_loop()
        until = loop.time() + seconds
        async with asyncio.TaskGroup() as tasks:
            for choose in opening:
                await self._give(choose)
            looking = tasks.create_task(self._keep_looking())
            while loop.time() < until:
                # Bursts, so that commands race.
                await asyncio.sleep(self.dice.choice([0, 0.1, 1, 5]) * self.dice.random() * 1.5)
                tasks.create_task(self._give(*self.dice.choices(self._commands, self._weights)))
            looking.cancel()

    def new_name(self, kind):
        return f"{kind}{next(self._numbers)}"

    def pick(self, things, likely=lambda each: True):
        """Mostly one that the command suits, and now and then any."""
        if self.dice.random() < 0.9:
            things = list(filter(likely, things))
        if not things:
            raise NothingToActOn
        return self.dice.choice(things)

    def of(self, view):
        """The client for the project of an instance or a volume."""
        return self.client.in_project(view.project)

    def maybe(self, chance, value=True, otherwise=None):
        return value if self.dice.random() < chance else otherwise

    async def _keep_looking(self):
        while True:
            with contextlib.suppress(MoorageError):
                self.instances = await self._checkers.listed(
                    self.client.instances(all_projects=True)
                )
                self.volumes = await self.client.volumes(all_projects=True)
                self.hosts = await self.client.hosts()
                if self.world.has_copies:
                    self.snapshots = await self.client.snapshots(all_projects=True)
                    self.images = await self.client.images(all_projects=True)
                if self.instances and self.maybe(0.2):
                    view = self.dice.choice(self.instances)
                    async for _ in self.of(view).console(view.name):
                        pass
            await asyncio.sleep(5)

    async def _give(self, choose):
        try:
            call = choose(self)
        except NothingToActOn:
            return
        request_id = self.new_name("request-")
        log.info(choose.__name__, request_id=request_id, args=call.args, **call.keywords)
        is_settled = await self._send(call, request_id)
        if not is_settled or self.maybe(0.1):
            await asyncio.sleep(self.dice.uniform(0, 5))
            self.world.counts["requests repeated under one id"] += 1
            await self._send(call, request_id)

    async def _send(self, call, request_id):
        """Whether the answer was a clear one."""
        try:
            reply = await call(request_id=request_id)
        except MoorageError as error:
            log.info(f"answered {error.code}", request_id=request_id, cause=error.message)
            require(error.code != "internal", "internal error", error.message)
            self.world.counts[f"answers: {error.code}"] += 1
            if "deleted" in error.detail:  # This error says that the request is recorded.
                self._checkers.acknowledged(request_id, error.detail["seq"])
            return not isinstance(error, OutcomeUnknown)
        self.world.counts["answers: done"] += 1
        self._checkers.acknowledged(request_id, getattr(reply, "seq", None))
        return True


def by_request(method, kind, wait, **fields):
    async def call(request_id, **fields):
        return await method(kind(request_id=request_id, **fields), wait=wait)

    return partial(call, **{name: value for name, value in fields.items() if value is not None})


def _on_instances(users, verb, likely=lambda each: True, **options):
    instance = users.pick(users.instances, likely)
    method = getattr(users.of(instance), verb)
    options["wait"] = users.maybe(0.1, otherwise=False)
    if users.maybe(0.2):
        return partial(method, labels=instance.labels, **options)
    return partial(method, instance.name, **options)


@command(4)
def create_instances(users):
    dice, name, count = users.dice, users.new_name("vm"), users.dice.choice([1, 1, 2, 3])
    gpu = client.GpuRequest(dice.choice(users.world.profiles), dice.choice([1, 1, 2]))
    group = users.maybe(0.25, dice.choice(["by-host", "by-rack"]))
    return by_request(
        users.client.create_instances,
        client.CreateInstances,
        wait=users.maybe(0.1, otherwise=False),
        name=name,
        count=count,
        min_count=users.maybe(0.5, 1),
        vcpus=dice.choice([1, 1, 2, 4]),
        memory_mib=dice.choice([2, 2, 4, 8]) * GIB,
        gpus=users.maybe(0.5, (gpu,)),
        image=users.maybe(0.9, IMAGE.name),
        disks_mib=users.maybe(0.5, (dice.choice([5, 5, 20]) * GIB,)),
        storage=dice.choice(["local", "nfs", "nfs"]),
        networks=("default",),
        user_data=users.maybe(0.2, f"#cloud-config\nhostname: {name}\n"),
        anti_affinity=group,
        spread_by="meta.rack" if group == "by-rack" else None,
        labels={"batch": name},
    )


@command(3)
def start(users):
    return _on_instances(users, "start_instances", lambda i: i.state != "running")


@command(2)
def stop(users):
    return _on_instances(users, "stop_instances", force=users.maybe(0.3, True, False))


@command(2)
def release(users):
    return _on_instances(users, "stop_instances", release=True)


@command(1)
def reboot(users):
    return _on_instances(users, "reboot_instances", force=users.maybe(0.3, True, False))


@command(3)
def delete(users):
    return _on_instances(users, "delete_instances")


@command(3)
def evacuate(users):
    view = users.pick(users.instances, lambda each: "is fenced" in each.detail)
    return partial(users.of(view).evacuate_instance, view.name, accept_data_loss=True, wait=False)


@command(5)
def move_cold(users):
    view, to = users.pick(users.instances), users.maybe(0.2, users.pick(users.hosts).name)
    return partial(
        users.of(view).move_instance, view.name, to=to, wait=users.maybe(0.1, True, False)
    )


@command(4)
def move_live(users):
    local = {each.instance for each in users.volumes if not each.shared}
    instance = users.pick(users.instances, lambda each: not each.gpus and each.name not in local)
    return partial(users.of(instance).move_instance, instance.name, live=True, wait=False)


@command(2)
def cancel_move(users):
    view = users.pick(users.instances, lambda each: each.moving_to)
    return partial(users.of(view).cancel_move, view.name, wait=False)


@command(3)
def resize(users):
    dice, view = users.dice, users.pick(users.instances)
    return by_request(
        users.of(view).resize_instance,
        client.ResizeInstance,
        wait=False,
        name=view.name,
        vcpus=dice.choice([1, 2, 4, 6]),
        memory_mib=users.maybe(0.5, dice.choice([2, 4, 8]) * GIB),
        gpus=dice.choice([None, (), (client.GpuRequest(dice.choice(users.world.profiles)),)]),
    )


@command(1)
def drain(users):
    name, parallel = users.pick(users.hosts).name, users.dice.choice([1, 3])

    async def call(name, request_id):
        await users.client.plan_drain(name)
        await users.client.drain_host(name, parallel=parallel, wait=False, request_id=request_id)

    return partial(call, name)


@command(3)
def create_volume(users):
    return by_request(
        users.client.create_volume,
        client.CreateVolume,
        wait=False,
        name=users.new_name("volume"),
        size_mib=users.dice.choice([5, 20]) * GIB,
        storage=users.dice.choice(["local", "nfs"]),
    )


@command(4)
def attach(users):
    volume = users.pick(users.volumes, lambda each: not each.instance)
    instance = users.pick(
        users.instances,
        lambda each: each.project == volume.project and (volume.shared or each.host == volume.host),
    )
    boot = instance.state == "stopped" and users.maybe(0.4, True, False)
    return partial(users.of(volume).attach_volume, volume.id, instance.name, boot=boot, wait=False)


@command(3)
def detach(users):
    stopped = {each.name for each in users.instances if each.state == "stopped"}
    volume = users.pick(
        users.volumes, lambda v: v.disk and (v.instance in stopped or not v.disk.boot)
    )
    return partial(users.of(volume).detach_volume, volume.id, wait=False)


@command(2)
def resize_volume(users):
    volume = users.pick(users.volumes)
    return partial(
        users.of(volume).resize_volume, volume.id, volume.size_mib + 10 * GIB, wait=False
    )


@command(2)
def delete_volume(users):
    volume = users.pick(users.volumes, lambda each: not each.instance)
    return partial(users.of(volume).delete_volume, volume.id, wait=False)


@command(0.3)
def add_image(users):
    async def call(request_id):
        await users.client.add_image(replace(IMAGE, request_id=request_id))

    return partial(call)


@command(0.3)
def delete_image(users):
    return partial(users.client.delete_image, IMAGE.name)


@command(0.5)
def cordon(users):
    return partial(users.client.cordon_host, users.pick(users.hosts).name)


@command(2)
def uncordon(users):
    return partial(users.client.uncordon_host, users.pick(users.hosts, lambda h: h.cordoned).name)


@command(0.5)
def fence(users):
    return partial(users.client.fence_host, users.pick(users.hosts).name, wait=False)


@command(2)
def attest(users):
    """The host is truly off, and stays so for as long as a copy of the request could land."""
    host = _any_that_is_off(users)

    async def call(name, request_id):
        await users.client.fence_host(name, already_off=True, wait=False, request_id=request_id)
        host.locks.discard(lock)

    host.locks.add(lock := object())
    return partial(call, host.name)


@command(1)
def remove_host(users):
    """If the cell forgets it, it is scrapped."""
    host = _any_that_is_off(users)
    users.pick([each for each in users.hosts if each.name == host.name and not each.instances])
    # A removed host's name is free, so a clone would rightly join under it.
    if not users.world.can_spare(host) or any(c.name == host.name for c in users.world.clones):
        raise NothingToActOn
    host.locks.add(object())
    host.is_to_be_removed = True
    return partial(users.client.remove_host, host.name)


def _any_that_is_off(users):
    silent = {each.name for each in users.hosts if each.state != "ready"}
    off = [host for host in users.world.hosts.values() if not host.is_on]
    return users.pick(off, lambda host: host.name in silent)
