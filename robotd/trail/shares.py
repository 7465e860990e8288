"""Whose part of the size cap each event is charged to.

A share is a path, such as `routine/1a2b3c4d/5e6f7a8b`: how long the event should last, then the caller's
token from the top of its chain down. What a caller hands on so comes out of its own part.
"""

from collections.abc import Callable, Sequence

from robotd.common.recent import Recent
from robotd.trail import events as ev

ROUTINE, LASTING = "routine", "lasting"
# What only the owner can cause, or a caller once for each thing that the owner does. The referee needs
# these to judge any later event, so they go only when the whole of the oldest file does.
ROBOT = f"{LASTING}/robot"

_OWN = ("start", "reload", "recovered", "lost", "state", "operator", "token", "budget")
_LASTING = (*_OWN, "stop", "lease", "approval")
_NAMED = ("operator", "local", "screen")
_ID_CHARS = 8  # of a token's random id
_MOST_OPEN = 4096


def share_of(event: ev.Event, payer: str) -> str:
    if payer == ROBOT:
        return ROBOT
    kind = event.of if isinstance(event, ev.Summary) else ev.kind_of(event)
    lasting = event.lasting if isinstance(event, ev.FeatureEvent) else kind in _LASTING
    return f"{LASTING if lasting else ROUTINE}/{payer}"


def share_in(entry: ev.Entry) -> str:
    """Lines from before shares were recorded are charged as if one caller had caused them."""
    return entry.share or share_of(entry.event, ROBOT if ev.kind_of(entry.event) in _OWN else "earlier")


class Payers:
    """Finds who each event is charged to. Give it every event, in order."""

    def __init__(self, descent: Callable[[str], Sequence[str]]) -> None:
        self._descent = descent
        self._actions: Recent[int, str] = Recent(_MOST_OPEN)
        self._stop_asked = False

    def payer(self, event: ev.Event) -> str:
        """The caller's part of the share, or ROBOT."""
        match event:
            case ev.Decision() | ev.Paid():
                payer = self._actions[event.action] = self._caller(event.actor.id)
                return payer
            case ev.Streamed(closed=False):
                return self._actions.get(event.action, "strangers")
            case ev.Outcome() | ev.Streamed() | ev.Settled():
                return self._actions.pop(event.action, "strangers")
            case ev.Called():
                return self._caller(event.actor.id)
            case ev.StateChanged():
                self._stop_asked &= event.state == "stopped"
            case ev.StopAsked(how="estop") if not self._stop_asked:
                # This is the one that stops the robot, however many came before the last reset.
                self._stop_asked = True
            case ev.Refused() | ev.Concluded() | ev.StopAsked() | ev.ApprovalChanged():
                return self._caller(event.caller)
            case ev.BudgetChanged(change="spent" | "breached"):
                return self._caller(event.caller)
            case ev.LeaseChanged():
                return self._caller(event.by or event.holder)
            case ev.TokenChanged() if event.by != "operator":
                # A token's life is its issuer's doing.
                return self._caller(event.id).rpartition("/")[0] or ROBOT
            case ev.FeatureEvent():
                return event.payer(self._caller)
        return ROBOT

    def _caller(self, caller: str) -> str:
        """Addresses cost nothing, so all who have no identity are one caller."""
        if caller in _NAMED:
            return caller
        if "#" not in caller:
            return "strangers"
        ids = self._descent(caller) or [caller.rpartition("#")[2]]
        return "/".join(id[:_ID_CHARS] if id.isalnum() else id for id in ids)
