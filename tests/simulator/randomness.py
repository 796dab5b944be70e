"""The ids and the pauses that the product draws, made from the seed."""

import contextlib
import random
import uuid
from contextvars import ContextVar
from unittest.mock import patch

from moorage.runtime.reconciling import Reconciling

_DRAW_APART = ("queue", "leases")
"""These reconcilers wake in any cell. With dice of their own, they change no story in which they
have nothing to do."""

_reconciler = ContextVar("reconciler", default=None)


@contextlib.contextmanager
def drawing_for(reconciler):
    token = _reconciler.set(reconciler.name)
    yield
    _reconciler.reset(token)


@contextlib.contextmanager
def randomness_from(seed):
    outside, apart = random.getstate(), random.Random(f"sharing {seed}")

    def dice():
        return apart if _reconciler.get() in _DRAW_APART else random

    async def run(reconciling, real=Reconciling.run):
        with drawing_for(reconciling.reconciler):
            await real(reconciling)

    random.seed(f"product {seed}")
    try:
        with (
            patch("uuid.uuid4", lambda: uuid.UUID(int=dice().getrandbits(128), version=4)),
            patch("secrets.token_hex", lambda size: dice().randbytes(size).hex()),
            patch.object(Reconciling, "run", run),
        ):
            yield
    finally:
        random.setstate(outside)
