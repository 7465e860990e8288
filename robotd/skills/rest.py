"""What the reply to a stop may claim: rest is only what feedback has shown."""

from robotd.control.messages import Snapshot

UNCONFIRMED = "stop.servo"


def judged(snapshot: Snapshot) -> bool:
    """Whether control has a verdict on every servo."""
    return not snapshot.settling


def unconfirmed(snapshot: Snapshot) -> tuple[str, ...]:
    """A servo whose verdict did not come in time is unconfirmed too."""
    return tuple(dict.fromkeys((*snapshot.unconfirmed, *snapshot.settling)))
