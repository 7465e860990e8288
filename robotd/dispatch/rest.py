"""What the reply to a stop may claim: rest is only what feedback has shown."""

from robotd.common.errors import not_at_rest
from robotd.dispatch.replies import FullReport, Report
from robotd.envelope.messages import Snapshot


def judged(snapshot: Snapshot) -> bool:
    """Whether control has a verdict on every servo."""
    return not snapshot.settling


def unconfirmed(snapshot: Snapshot) -> tuple[str, ...]:
    """A servo whose verdict did not come in time is unconfirmed too."""
    return tuple(dict.fromkeys((*snapshot.unconfirmed, *snapshot.settling)))


def doubt(snapshot: Snapshot | None) -> Report | None:
    """The answer to `stop_motion`, if it may not say `reached`."""
    if snapshot and (servos := unconfirmed(snapshot)):
        return FullReport("timeout", not_at_rest(servos), "stop.servo", extra={"unconfirmed": servos})
    return None


def with_alarm(detail: str, snapshot: Snapshot | None) -> str:
    """A caller that only drives hears of a stop in no other way than by such a `detail`."""
    return f"{detail} {not_at_rest(snapshot.unconfirmed)}" if snapshot and snapshot.unconfirmed else detail
