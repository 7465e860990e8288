"""`robotd park`: fold each arm with ordinary moves, so that a loss of power has nothing to drop."""

import math

from robotd.client import Client
from robotd.client.results import Json, Result
from robotd.terminal.output import say

# Gravity leans the shoulder and the elbow on their stops, and the hand stands balanced over the wrist.
# Each goes as near to its angle here as its travel allows.
_FOLDED_DEG = {"shoulder_lift": -125.0, "elbow_flex": 125.0, "wrist_flex": -85.0}
_OFF_THE_STOP_DEG = 0.3


def park(robot: Client) -> Json:
    """The robot is disabled only once every arm is folded, so that the owner can put things right."""
    seen = robot.observe()
    if holding := [name for name, arm in seen["arms"].items() if arm.get("grip") == "held"]:
        return _unparked(
            "denied",
            "park.holding",
            f"The {holding[0]} gripper holds something, which folding would tip over and a power cut would "
            f"drop. Nothing moved. Put it down, call `release_arm arm={holding[0]}`, and park again.",
        )
    # One that may not move must not keep the other from folding.
    for arm in sorted(seen["arms"], key=lambda arm: f"{arm}_arm" in seen.get("denied", {})):
        result = _fold(robot, arm)
        if result.outcome != "reached":
            advice = " Otherwise, support the arm when the power goes."
            if (result.code or "").startswith("grant."):
                advice = f" Parking needs a grant that covers the folded pose.{advice}"
            return _unparked(
                result.outcome, result.code, f"The {arm} arm is not folded. {result.detail}{advice}"
            )
    state = robot.disable()
    return {"outcome": "reached", "detail": "Parked: the arms are folded and hold.", "state": state}


def _unparked(outcome: str, code: str | None, why: str) -> Json:
    return {"outcome": outcome, "code": code, "detail": f"Not parked. {why}"}


def _fold(robot: Client, arm: str) -> Result:
    """Gravity does not turn the pan, so that is centred only if the arm cannot fold where it points."""
    pose = {joint: _nearest(robot, arm, joint, angle) for joint, angle in _FOLDED_DEG.items()}
    if not robot.dry_run("move_arm_joints", arm=arm, joints=pose):
        pose["shoulder_pan"] = 0.0
    return robot.move_arm_joints(pose, arm=arm)


def _nearest(robot: Client, arm: str, joint: str, angle_deg: float) -> float:
    def in_range(tried_deg: float) -> bool:
        return (
            robot.dry_run("move_arm_joints", arm=arm, joints={joint: tried_deg}).code != "floor.joint_range"
        )

    if in_range(angle_deg):
        return angle_deg
    inside_deg, outside_deg = 0.0, angle_deg  # 0 is the middle of every range
    while abs(outside_deg - inside_deg) > _OFF_THE_STOP_DEG:
        middle_deg = (inside_deg + outside_deg) / 2
        inside_deg, outside_deg = (
            (middle_deg, outside_deg) if in_range(middle_deg) else (inside_deg, middle_deg)
        )
    return inside_deg - math.copysign(_OFF_THE_STOP_DEG, angle_deg)


def show(reply: Json) -> None:
    if reply["outcome"] == "reached":
        say(f"{reply['detail']} The robot is {reply['state']}, and may be switched off.")
    else:
        say(f"{reply['detail']} ({reply['code']})")
