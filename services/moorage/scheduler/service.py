"""The scheduler's I/O beyond its tables: it checks and stores the user data of a create."""

from msgspec.structs import replace

from moorage.bus.responder import Call
from moorage.config.ssh_keys import require_ssh_key
from moorage.config.user_data import require_user_data
from moorage.messages.answers import reply_to
from moorage.messages.commands import CreateInstances
from moorage.messages.events import InstancesCreated
from moorage.messages.operations import CREATE_INSTANCES
from moorage.messages.replies import Batch
from moorage.runtime.service import Service
from moorage.scheduler import table
from moorage.scheduler.user_data import UserData
from moorage.state.creations import require_undeleted


async def start(service: Service) -> None:
    user_data = UserData(service)
    service.keep_running(user_data.collect())
    service.keep_running(user_data.sweep())

    async def create(command: CreateInstances, call: Call) -> Batch:
        # Not among the command's own checks: what an earlier release sent must still decode.
        require_user_data(command.user_data or "", "user_data")
        for number, key in enumerate(command.ssh_keys, 1):
            require_ssh_key(key, f"SSH key {number}")
        async with user_data.stored(command) as digest:
            context = replace(service.context_of(call), user_data=digest)
            seq, events = await service.obey(CREATE_INSTANCES, command, context, call.deadline)
        for created in events:
            if isinstance(created, InstancesCreated) and created.spec.cloud_init != digest:
                await user_data.require_same(command, created.spec.cloud_init)
        # Not within `stored`, where an error discards user data that other members may need.
        if not command.dry_run:
            require_undeleted(service.cell, seq, events)
        return reply_to(CREATE_INSTANCES, seq, events, call.member)

    await service.run_tables("scheduler", table, {CREATE_INSTANCES: create})
