"""Mistakes in keeping the ledger."""

from unittest.mock import patch

from msgspec.structs import replace

from moorage.ledger import compaction, cuts
from moorage.ledger.side_stores import checkpointing
from moorage.ledger.stream import Stream
from moorage.ledger.writer import Writer
from tests.simulator import workload
from tests.simulator.bugs.planting import caught_as
from tests.simulator.faults import network, processes
from tests.simulator.faults.compaction import compaction as compacting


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


@caught_as("history lost", [compacting], [workload.create_instances, workload.reboot])
def appending_while_records_are_dropped():
    async def always(writer):
        return True

    return patch.object(Writer, "_may_follow_head", always)


@caught_as("history lost", [compacting, network.echoes], [workload.cordon])
def letting_a_late_limit_land():
    async def drop(bus, seq, id, first):
        await real(bus, seq, f"unclaimed-{id}", first)

    real = cuts.drop
    return patch.object(cuts, "drop", drop)


@caught_as("state differs", [compacting, processes.service_restart], [workload.cordon])
def leaving_requests_out_of_the_base():
    def pack(checkpoint, *times, **parts):
        return real(replace(checkpoint, requests=[]), *times, **parts)

    real = compaction.pack
    return patch.object(compaction, "pack", pack)
