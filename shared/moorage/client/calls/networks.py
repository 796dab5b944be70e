"""Calls on networks."""

from moorage.client.calls.base import Calls
from moorage.messages import operations, queries
from moorage.messages.commands import CreateNetwork, DeleteNetwork
from moorage.messages.views import NetworkView


class NetworkCalls(Calls):
    async def create_network(self, request: CreateNetwork) -> NetworkView:
        await self._ask(operations.CREATE_NETWORK, request)
        return await self.network(request.name)

    async def delete_network(self, name: str, *, request_id: str | None = None) -> None:
        await self._ask(operations.DELETE_NETWORK, DeleteNetwork(name=name, request_id=request_id))

    async def network(self, name: str) -> NetworkView:
        return await self._ask(operations.SHOW_NETWORK, queries.Show(name=name))

    async def networks(self) -> list[NetworkView]:
        return await self._list(operations.LIST_NETWORKS, queries.ListQuery())
