import gc
import os

import pytest
import structlog
from hypothesis import HealthCheck, settings

from moorage.ledger import follower
from moorage.runtime.garbage import collect_less_often
from tests.harness import running_cell
from tests.intervals import shorten_intervals

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# As in every process of the product.
collect_less_often()
# Compiling the same modules again would take most of the time of each process that a test starts.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collection_finish():
    """What has been imported stays, so the cycle collector need not look through it again."""
    gc.freeze()


@pytest.fixture
def logs():
    """Every line that services and agents log in this process, with its bound context."""
    capture = structlog.testing.LogCapture()
    structlog.configure(processors=[structlog.contextvars.merge_contextvars, capture])
    yield capture.entries
    structlog.reset_defaults()


@pytest.fixture
def quick_probes(monkeypatch):
    """Services soon find that a restart of NATS has ended their subscriptions, or lost records.

    Name it before `cell`, whose services begin their first pause as they start.
    """
    monkeypatch.setattr(follower, "_PROBE_EVERY_S", 0.2)
    monkeypatch.setattr(follower, "_STALL_S", 0.1)


@pytest.fixture
async def cell(tmp_path, logs, monkeypatch):
    """A real nats-server, each service on its own connection, and no hosts yet."""
    shorten_intervals(monkeypatch)
    async with running_cell(tmp_path) as cell:
        yield cell
    assert [line for line in logs if line.get("exc_info")] == []
