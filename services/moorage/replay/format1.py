"""Format 1 did not say which reconciler made a placement, so its events must tell."""

from moorage.messages import events as e
from moorage.messages.records import Decision


def reconciled_in(decision: Decision) -> tuple[str, list[str]]:
    """The reconciler's name, and the keys that it placed, in their order."""
    events = decision.events
    if moved := [event.instance for event in events if isinstance(event, e.MoveBegun)]:
        return "drains", [*moved]
    if placed := [event.instance for event in events if isinstance(event, e.ClaimPlaced)]:
        is_evacuation = any(isinstance(event, e.ClaimLeftBehind) for event in events)
        return "evacuations" if is_evacuation else "failed-starts", [*placed]
    return "failed-volumes", [
        event.volume for event in events if isinstance(event, e.VolumeRetried)
    ]
