"""The volume placer's I/O beyond its tables: it keeps images' whole URLs out of the ledger."""

import contextlib

from moorage.bus.responder import Call
from moorage.domain.errors import Failed, MoorageError
from moorage.domain.storage.urls import masked
from moorage.ledger.side_stores.cloud_init import CloudInitStore
from moorage.messages.answers import reply_to
from moorage.messages.commands import AddImage, DeleteImage
from moorage.messages.operations import ADD_IMAGE, DELETE_IMAGE
from moorage.messages.replies import Recorded
from moorage.runtime.service import Service
from moorage.state.deciding.creations import require_undeleted
from moorage.state.secrets import url_name, url_names
from moorage.volume_placer import table


async def start(service: Service) -> None:
    store = CloudInitStore(service.bus)

    async def add(command: AddImage, call: Call) -> Recorded:
        seq, events = await service.obey(
            ADD_IMAGE, command, service.context_of(call), call.deadline
        )
        require_undeleted(service.cell, seq, events)
        # After the record, so that a refusal replaces no URL. A repeat stores it again.
        if command.source != masked(command.source):
            try:
                await store.put_url(url_name(command.image), command.source)
            except MoorageError as error:
                raise Failed(
                    f"the image {command.name} is listed, but its URL could not be stored "
                    f"({error.message}); add it again"
                ) from error
        return reply_to(ADD_IMAGE, seq, events)

    async def delete(command: DeleteImage, call: Call) -> Recorded:
        await service.follower.catch_up()
        before = url_names(service.cell)
        seq, events = await service.obey(
            DELETE_IMAGE, command, service.context_of(call), call.deadline
        )
        with contextlib.suppress(MoorageError):  # The scheduler's sweep takes what is left.
            for name in sorted(before - url_names(service.cell)):
                await store.delete(name)
        return reply_to(DELETE_IMAGE, seq, events)

    await service.run_tables("volume-placer", table, {ADD_IMAGE: add, DELETE_IMAGE: delete})
