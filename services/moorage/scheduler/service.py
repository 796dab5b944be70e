"""The scheduler's I/O beyond its tables: it checks and stores the user data of a command."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from moorage.bus.responder import Call
from moorage.config.ssh_keys import require_ssh_key
from moorage.config.user_data import require_user_data
from moorage.messages.answers import reply_to
from moorage.messages.commands import CreateInstances, UpdateInstances
from moorage.messages.operations import (
    COMPARE_INSTANCES,
    CREATE_INSTANCES,
    UPDATE_INSTANCES,
    Operation,
    Reply,
)
from moorage.messages.reports import CloudInit
from moorage.runtime.service import Service
from moorage.scheduler import table
from moorage.scheduler.comparing import compare
from moorage.scheduler.user_data import SEEDING, UserData
from moorage.state.deciding.creations import require_undeleted


async def start(service: Service) -> None:
    user_data = UserData(service)
    service.keep_running(user_data.collect())
    service.keep_running(user_data.sweep())

    async def with_user_data(
        operation: Operation[Any, Reply], command: CreateInstances | UpdateInstances, call: Call
    ) -> Reply:
        secrets = _checked_secrets(command)
        if command.dry_run:
            return await service.rehearse(operation, command, service.context_of(call))
        async with user_data.stored(secrets) as digest:
            context = replace(service.context_of(call), user_data=digest)
            # `stored` discards user data that no instance of the state has.
            seq, events = await service.obey(
                operation, command, context, call.deadline, folded=digest is not None
            )
        if isinstance(command, CreateInstances) or command.changes_cloud_init:
            spec = next(each.spec for each in events if isinstance(each, SEEDING))
            if spec.cloud_init != digest:
                await user_data.require_same(secrets, spec.cloud_init, call.request_id)
        # Not within `stored`, where an error discards user data that other members may need.
        require_undeleted(service.cell, seq, events)
        return reply_to(operation, seq, events, call.member)

    handlers = {
        each: partial(with_user_data, each) for each in (CREATE_INSTANCES, UPDATE_INSTANCES)
    }
    await service.serve(COMPARE_INSTANCES, partial(compare, service))
    await service.run_tables("scheduler", table, handlers)


def _checked_secrets(command: CreateInstances | UpdateInstances) -> CloudInit:
    """Not among the command's own checks: what an earlier release sent must still decode."""
    rows = command.each if isinstance(command, CreateInstances) else ()
    own_keys = {row.name: row.ssh_keys for row in rows if row.ssh_keys}
    require_user_data(command.user_data or "", "user_data")
    for name, keys in (("", command.ssh_keys), *own_keys.items()):
        for number, key in enumerate(keys, 1):
            require_ssh_key(key, f"SSH key {number}{name and ' of '}{name}")
    return CloudInit(command.user_data, command.ssh_keys, own_keys=own_keys)
