"""The true time, and what the wall clock of each machine makes of it."""

import asyncio
import contextlib
import functools
import inspect
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from tests.simulator.loop import current_process

MOST_WRONG_S = 5 * 24 * 3600

_EPOCH = datetime(2030, 1, 1, tzinfo=UTC)


@dataclass
class Clock:
    ahead_s: float = 0

    def now(self):
        return true_time() + timedelta(seconds=self.ahead_s)


def true_time():
    return _EPOCH + timedelta(seconds=asyncio.get_running_loop().time())


def wall_clock():
    """That of the process that asks."""
    clock = (process := current_process()) and process.clock
    return clock.now() if clock else true_time()


@contextlib.contextmanager
def wall_clocks():
    """Wherever the product reads a wall clock, it gets that of its simulated machine."""
    with contextlib.ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("moorage.") and _reads_the_clock(module):
                patches.enter_context(patch.object(module, "datetime", _DatetimeClass()))
        yield


@functools.cache
def _reads_the_clock(module):
    return vars(module).get("datetime") is datetime and "datetime.now(" in inspect.getsource(module)


class _DatetimeClass:
    def now(self, zone):
        return wall_clock().astimezone(zone)

    def __getattr__(self, name):
        return getattr(datetime, name)
