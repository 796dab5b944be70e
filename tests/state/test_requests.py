from datetime import UTC, datetime, timedelta

from moorage.state import requests
from moorage.state.requests import Committed, Requests

START = datetime(2030, 1, 1, tzinfo=UTC)
DAY = 24 * 60


def remembering(*minutes, memory=None):
    """Each request has its minute for an id."""
    memory = memory or Requests()
    for minute in minutes:
        memory.remember(minute, Committed("digest", 1, START + timedelta(minutes=minute)))
    return memory


def test_request_is_forgotten_soon_after_a_day():
    memory = remembering(*range(DAY + 30))

    assert memory.get(29)
    assert not memory.get(0)


def test_request_is_forgotten_after_too_many_others(monkeypatch):
    monkeypatch.setattr(requests, "MOST_REMEMBERED", 3)

    assert [id for id, _ in remembering(*range(5)).dump()] == [2, 3, 4]


def test_a_clock_that_jumps_ahead_forgets_nothing_of_the_last_day():
    assert remembering(*range(DAY + 1), 400 * DAY).get(0)


def test_clocks_that_take_turns_two_days_apart_forget_nothing():
    assert remembering(*(minute + minute % 2 * 2 * DAY for minute in range(1000))).get(0)


def test_an_id_that_was_taken_twice_is_remembered_from_the_second_time():
    memory = remembering(*range(DAY))
    again = Committed("other", 2, START + timedelta(minutes=DAY))
    memory.remember(0, again)

    remembering(*range(DAY + 1, DAY + 60), memory=memory)

    assert (memory.get(0), memory.get(1)) == (again, None)


def test_a_checkpoint_forgets_at_the_same_moments():
    whole, loaded = remembering(*range(0, DAY, 7), 3 * DAY), Requests()
    loaded.load(whole.dump())

    for memory in (whole, loaded):
        remembering(*range(3 * DAY + 1, 3 * DAY + 300, 7), memory=memory)

    assert whole.dump() == loaded.dump()
    assert not loaded.get(0)
