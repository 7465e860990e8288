"""What the reply to a stop may claim: rest is only what feedback has shown."""

from collections.abc import Sequence

from robotd.control.messages import Snapshot

UNCONFIRMED = "stop.unconfirmed"


def judged(snapshot: Snapshot) -> bool:
    """Whether control has a verdict on every servo."""
    return not snapshot.settling


def not_at_rest(snapshot: Snapshot) -> tuple[str, ...]:
    """A servo whose verdict did not come in time is unconfirmed too."""
    return tuple(dict.fromkeys((*snapshot.unconfirmed, *snapshot.settling)))


def alarm(servos: Sequence[str]) -> str:
    return f"Not confirmed at rest: {', '.join(servos)}. They may still be moving: cut the servos' power."
