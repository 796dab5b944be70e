"""What all events have in common."""

from msgspec import Struct


class BaseEvent(Struct, frozen=True, tag_field="event", omit_defaults=True):
    pass
