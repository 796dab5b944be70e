"""The dashboard's chart of the time before the scout began. No page waits for it."""

import asyncio

from moorage.client import History
from moorage.gateway.scout import MARKED, MARKS, Mark, Sample, Scout, marks_in
from moorage.gateway.stretch import Stretch
from moorage.gateway.usage import usage_of
from moorage.replay.seeking import beginning, load, start_in

_READ_WHOLE_UP_TO = 8
"""So few checkpoints would make a coarse chart, and their records are soon read."""
_MOST_SAMPLES = 64
_MOST_STRETCHES_FOR_MARKS = 32
_PAUSE_S = 0.5


class Prehistory:
    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self.marks: list[Mark] = []

    async def read(self, history: History, later: Scout) -> None:
        """It pauses between steps, since pages come first."""
        end = later.began
        headers = [each for each in later.stored if each.seq <= end]
        if end <= start_in(headers):
            return
        await asyncio.sleep(_PAUSE_S)
        if len(headers) <= _READ_WHOLE_UP_TO:
            scout = Scout(await beginning(history), headers)
            await scout.read(history, end)
            self.samples, self.marks = scout.samples, list(scout.marks)
            later.learn_from(scout)
            return
        for header in headers[:: 1 + len(headers) // _MOST_SAMPLES]:
            usage = await asyncio.to_thread(usage_of, (await load(history, header)).cell)
            self.samples.append(Sample(header.seq, header.time, usage))
            await asyncio.sleep(_PAUSE_S)
        await self._read_marks(history, start_in(headers), end)

    async def _read_marks(self, history: History, start: int, end: int) -> None:
        stretches = set()
        for kind in MARKED:
            for each in await history.checkpoints(str(kind.__struct_config__.tag)):
                if each.may_concern and start < each.header.seq <= end:
                    stretches.add((max(each.header.since, start), each.header.seq))
        for after, last in sorted(stretches, reverse=True)[:_MOST_STRETCHES_FOR_MARKS]:
            found = [m async for r in Stretch(history, last).records(after) for m in marks_in(r)]
            self.marks = sorted({*found, *self.marks}, key=lambda mark: mark.seq)[-MARKS:]
            await asyncio.sleep(_PAUSE_S)
