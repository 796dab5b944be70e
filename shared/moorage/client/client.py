"""A cell, from Python."""

from moorage.client.calls.consoles import ConsoleCalls
from moorage.client.calls.hosts import HostCalls
from moorage.client.calls.networks import NetworkCalls
from moorage.client.calls.projects import ProjectCalls
from moorage.client.calls.snapshots import SnapshotCalls
from moorage.messages import history, operations
from moorage.messages.commands import Request


class Client(SnapshotCalls, ConsoleCalls, NetworkCalls, HostCalls, ProjectCalls):
    """A method that changes something returns once the hosts have done it, or with `wait=False`
    once it is recorded. Repeating a call with the same `request_id` does nothing twice."""

    async def resume(self, *, request_id: str | None = None) -> history.Resumption:
        """Bring a paused cell up to what its hosts know, and let their agents work again."""
        return await self._ask(operations.RESUME, history.Resume(request_id=request_id))

    async def plan_resume(self) -> history.Resumption:
        return await self._ask(operations.PLAN_RESUME, Request())
