"""moorage instance create"""

import dataclasses

from msgspec.structs import replace

from moorage.cli.commands.instance.request import InstanceFlags, build_request
from moorage.cli.flags import WAIT, Change
from moorage.cli.invocation import Call
from moorage.cli.placement import ANYWHERE, Placement
from moorage.cli.render.instances import print_batch
from moorage.cli.render.output import print_json
from moorage.cli.session import changing

_NO_FLAGS = InstanceFlags()


async def create(
    name: str | None = None,
    /,
    *,
    flags: InstanceFlags = _NO_FLAGS,
    placement: Placement = ANYWHERE,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Create an instance, or a batch of them, and wait until they run.

    With --json it prints a Batch, and --file takes the fields of CreateInstances; both are in
    docs/reference/api.md. The file may also have memory, boot_size and disks, with units. A flag
    replaces its field, but --label adds to the file's labels.

    Parameters
    ----------
    name
        A DNS label. Required, here or in the file.
    """
    request = build_request(name, flags, placement)
    if call.project is not None:
        request = replace(request, project=call.project)
    if change.request_id is None:
        change = dataclasses.replace(change, request_id=request.request_id)
    async with changing(call, change) as (client, request_id):
        request = replace(request, request_id=request_id)
        batch = await client.create_instances(request, wait=not change.no_wait)
    if call.json:
        print_json(batch)
    else:
        print_batch(batch, request)
