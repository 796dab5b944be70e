"""Mistakes in keeping the ledger."""

from unittest.mock import patch

from msgspec.structs import replace

from moorage.ledger import checkpointing
from moorage.ledger.stream import Stream
from tests.simulator import workload
from tests.simulator.bugs.planting import caught_as
from tests.simulator.faults import network, processes


@caught_as("request lost", [network.unsure_appends], [workload.cordon, workload.create_volume])
def taking_no_answer_for_success():
    async def append(stream, data, after):
        outcome = await real(stream, data, after)
        return "stored" if outcome == "unknown" else outcome

    real = Stream.append
    return patch.object(Stream, "append", append)


@caught_as("state differs", [processes.service_restart], [workload.cordon])
def leaving_images_out_of_a_checkpoint():
    real = checkpointing.checkpoint_of
    return patch.object(checkpointing, "checkpoint_of", lambda cell: replace(real(cell), images=[]))
