"""Keeping the arm itself out of keep-outs, where the other checks judge only its path.

Their margin has room for an arm that is slowed as it strays. But speed excuses some of a joint's error,
and so does the end of its range, and at full reach those add up to more.
"""

from robotd.body.vectors import Joints, moved
from robotd.control.state import ArmState
from robotd.envelope.bounds import KEEP_OUT_MARGIN_M, Breaches, Envelope, World, worsened

_MARGIN_M = 0.75 * KEEP_OUT_MARGIN_M  # with all of it, the least sag would stop a slide along a keep-out


def toward_keep_out(envelope: Envelope, name: str, arm: ArmState, ahead: Joints, world: World) -> str | None:
    """The keep-out that the arm would come too near at `ahead`, if it stayed as far off its path as now."""
    if not envelope.grant.keep_out:
        return None

    def depths(at: Joints) -> Breaches:
        q = (*moved(at, arm.behind, -1.0), world.arms[name][5])
        found = envelope.arm_breaches(name, q, world, "stray", _MARGIN_M)
        return {
            key: it for key, it in found.items() if key.startswith("keep_out") and key not in arm.allowance
        }

    found = depths(ahead)
    return worsened(found, depths(arm.ahead)) if found else None
