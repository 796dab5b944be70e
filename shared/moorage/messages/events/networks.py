"""Events of networks."""

from moorage.domain.networks import Network
from moorage.messages.events.base import BaseEvent


class NetworkCreated(BaseEvent, frozen=True, tag="network.created"):
    network: Network


class NetworkDeleted(BaseEvent, frozen=True, tag="network.deleted"):
    name: str
