"""From the reply of `observe` to LeRobot's flat keys."""

import math
from collections.abc import Mapping
from typing import Any

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
HEAD_KEYS = ("head_motor_1.pos", "head_motor_2.pos")


def readings(observed: Mapping[str, Any]) -> dict[str, float]:
    """A limb that has no reading has no keys."""
    values: dict[str, float] = {}
    for arm, joints in observed["joints"].items():
        if "positions" in joints:
            for joint, position, speed in zip(JOINTS, joints["positions"], joints["velocities"], strict=True):
                values |= {f"{arm}_arm_{joint}.pos": position, f"{arm}_arm_{joint}.vel": speed}
    for arm, pose in observed["arms"].items():
        if "grip" in pose:
            values |= {f"{arm}_arm_tip.{axis}": pose[axis] for axis in "xyz"}
            values[f"{arm}_arm_gripper.held"] = float(pose["grip"] == "held")
    if "pan" in (head := observed["head"] or {}):
        values |= zip(
            HEAD_KEYS, head.get("positions", (head["pan"], head["tilt"])), strict=True
        )  # an older robot has none
    if "vx" in (base := observed["base"] or {}):
        values |= {"x.vel": base["vx"], "y.vel": base["vy"], "theta.vel": math.degrees(base["omega"])}
        values |= {f"base.{name}": base[name] for name in ("x", "y", "heading") if name in base}
    return values
