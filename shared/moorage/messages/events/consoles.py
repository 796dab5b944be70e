"""Events of consoles."""

from datetime import datetime

from moorage.domain.guests.consoles import ConsoleKind
from moorage.domain.ids import HostName, InstanceId
from moorage.messages.events.base import BaseEvent


class ConsoleOpened(BaseEvent, frozen=True, tag="instance.console-opened"):
    """It is recorded before the host is asked, and changes nothing in the state."""

    instance: InstanceId
    name: str
    host: HostName
    kind: ConsoleKind
    user: str
    """The decision's actor, whom alone the session serves."""
    at: datetime
