"""Making tasks end as they should."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine, Iterator


@contextlib.contextmanager
def cancellable() -> Iterator[None]:
    """Raise a cancellation that the awaits within swallowed. Every call of nats-py needs this.

    nats-py ignores a cancellation while it flushes. The task would then run on for ever.
    """
    task = asyncio.current_task()
    before = task.cancelling() if task else 0
    try:
        yield
    finally:
        if task and task.cancelling() > before:
            raise asyncio.CancelledError


@contextlib.asynccontextmanager
async def first_error() -> AsyncIterator[None]:
    """Raise what went wrong first, rather than the groups of tasks that it passed through."""
    try:
        yield
    except ExceptionGroup as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__


async def race(*works: Coroutine[object, object, object]) -> None:
    """Run them together until one returns or raises, and cancel the others."""
    async with first_error(), asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in works]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
