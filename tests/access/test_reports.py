from decimal import Decimal

import pytest

from moorage.client import Invalid
from moorage.domain.fleet.hosts import Inventory, Resource
from moorage.messages.reports import Desired, Report


async def test_no_number_in_a_report_stops_the_services(secured):
    await secured.add("agent", "gpu-1")
    bus, head = await secured.bus("agent", "gpu-1"), await secured.head()
    subject = bus.subjects.from_host("gpu-1", "report")
    ledger = (await bus.request(subject, Report(identity="x"), Desired, 30)).ledger

    for absurd in (
        {"heartbeat_s": 1e308},
        {"cpus": Resource(8, ratio=Decimal("1e-3000000"))},
        {"memory_mib": Resource(8192, ratio=Decimal(f"1.{'1' * 100_000}"))},
    ):
        inventory = Inventory(**{"cpus": Resource(8), "memory_mib": Resource(8192)} | absurd)
        report = Report(identity="x", ledger=ledger, inventory=inventory)
        with pytest.raises(Invalid, match=r"0\.01 to 1000"):
            await bus.request(subject, report, Desired, 30)
    assert await secured.head() == head
