"""The skill that streams are made of."""

from typing import Annotated

from msgspec import Meta

from robotd.dispatch.handles import Hands
from robotd.dispatch.registry import Moving, actuate
from robotd.dispatch.replies import Report
from robotd.envelope.messages import STREAM_LIFETIME_S

_KEYS = (
    "By LeRobot's keys, for any of the limbs: `MOTOR.pos` in degrees or 0 to 100 for a gripper, "
    "`x.vel` and `y.vel` in m/s, `theta.vel` in degrees a second. "
    "In place of an arm's joints: `left_arm_ee.x`, `.y` and `.z` in metres."
)


class Action(Moving, frozen=True, kw_only=True):
    action: Annotated[dict[str, float], Meta(max_length=64, description=_KEYS)]
    ttl_s: Annotated[float, Meta(gt=0, le=STREAM_LIFETIME_S, description="How long it lasts.")] = (
        STREAM_LIFETIME_S
    )


@actuate()
async def apply_action(hands: Hands, args: Action) -> Report:
    """Head for these targets for 250 ms, sliding along any limit. Repeat it to go on; silence brakes.

    The reply's `applied` is the action as bounded, and `limits` says what held each limb back.
    """
    return await hands.apply(args.action, args.ttl_s)


SKILLS = (apply_action,)
