import asyncio
import threading

import pytest

from moorage.agent.errors import NotNow
from moorage.agent.hypervisor.lanes import Lanes


@pytest.fixture
def freed():
    freed = threading.Event()
    yield freed
    freed.set()


async def test_stuck_calls_hold_up_no_other_lane(freed):
    lanes = Lanes()
    stuck = [asyncio.create_task(lanes.ask(f"{n}", freed.wait, limit_s=60)) for n in range(50)]

    assert await lanes.ask("other", threading.get_ident, limit_s=60) != threading.get_ident()

    assert not any(task.done() for task in stuck)
    freed.set()
    assert all(await asyncio.gather(*stuck))


async def test_a_call_that_was_given_up_on_is_not_overtaken(freed):
    lanes, done = Lanes(), []

    def slow():
        freed.wait()
        done.append("slow")
        raise OSError("nobody is listening")

    with pytest.raises(NotNow, match="may still finish"):
        await lanes.ask("web", slow, limit_s=0.01)
    with pytest.raises(NotNow):
        await lanes.ask("web", lambda: done.append("impatient"), limit_s=0.01)
    patient = asyncio.create_task(lanes.ask("web", lambda: done.append("patient"), limit_s=60))
    freed.set()
    await patient

    assert done == ["slow", "patient"]


async def test_a_failure_reaches_the_caller_and_frees_the_lane():
    lanes = Lanes()

    with pytest.raises(ZeroDivisionError):
        await lanes.ask("web", lambda: 1 / 0, limit_s=60)

    assert await lanes.ask("web", lambda: 1, limit_s=60) == 1


async def test_a_change_stays_pending_while_one_that_waits_for_it_is_turned_away(freed):
    lanes, done = Lanes(), []
    accepted = asyncio.create_task(lanes.change("web", freed.wait, turn_s=0.001))
    await asyncio.sleep(0)

    with pytest.raises(NotNow, match="an earlier call has not returned"):
        await lanes.change("web", lambda: done.append("second"), turn_s=0.02)

    assert not accepted.done()
    freed.set()
    assert await accepted is True
    assert done == []
