import pytest

from moorage.agent.guests import steps as guests


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(guests, "_RETRY_S", 0.1)
