"""Calls that may take hours. They run beside the steps, which stay short and only look at them."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
T = TypeVar("T")


class Unfinished(Exception):
    """The job is under way. Whoever asked is woken at its end."""


class Jobs(Generic[Key, T]):
    def __init__(self, tasks: asyncio.TaskGroup, ended: Callable[[Key], object]) -> None:
        self._tasks = tasks
        self._ended = ended
        self._jobs: dict[Key, asyncio.Task[tuple[T] | Exception]] = {}

    def result(self, key: Key, work: Callable[[], Awaitable[T]]) -> T:
        """Begin the job, unless that was done. It keeps its outcome until it is forgotten."""
        if key not in self._jobs:
            self._jobs[key] = self._tasks.create_task(_outcome(work))
            self._jobs[key].add_done_callback(lambda _: self._ended(key))
        if not self._jobs[key].done():
            raise Unfinished
        if isinstance(outcome := self._jobs[key].result(), Exception):
            raise outcome
        return outcome[0]

    def has_ended(self, key: Key) -> bool:
        return key in self._jobs and self._jobs[key].done()

    def forget(self, key: Key) -> None:
        """One that is under way goes on."""
        self._jobs.pop(key, None)

    async def wait(self, key: Key) -> None:
        if job := self._jobs.get(key):
            await asyncio.wait([job])


async def _outcome(work: Callable[[], Awaitable[T]]) -> tuple[T] | Exception:
    """An error that left the task would end the agent."""
    try:
        return (await work(),)
    except Exception as error:
        return error
