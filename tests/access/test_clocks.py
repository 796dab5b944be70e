import contextlib
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from moorage.access import certificates
from moorage.client import Forbidden
from tests.access.secured import secured_cell


async def test_certificates_hold_whatever_a_clock_says(secured):
    held = x509.load_pem_x509_certificates(secured.file("operator", "admin").read_bytes())

    assert len(held) == 2
    for each in held:
        assert each.not_valid_before_utc < datetime.fromtimestamp(0, UTC)
        assert each.not_valid_after_utc.year == 9999


async def test_clock_is_named_when_a_dated_certificate_of_release_1_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(certificates, "_SINCE_EVER", datetime.now(UTC) + timedelta(days=1))

    async with contextlib.AsyncExitStack() as exits:
        with pytest.raises(Forbidden, match="set the clock right"):
            await secured_cell(tmp_path, exits)
