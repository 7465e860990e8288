"""Whether an arm can really be where its readings, signs and zeros put it."""

import itertools
import math
from collections.abc import Sequence

from robotd.body import kinematics, own_parts
from robotd.body.calibration import RAD_PER_TICK
from robotd.body.description import Arm, Description
from robotd.body.geometry import segment_box_distance, segment_segment_distance
from robotd.setup.directions import Corrections
from robotd.setup.jog import Jog
from robotd.setup.owner import Owner, confirm
from robotd.setup.report import Report

_DEEP_M = 0.01  # a choice: the shapes, and the mounts of a printed kit, are no more exact than this
_MOST_DOUBT_RAD = math.radians(60)  # with more, almost any pose is possible


def _deepest(robot: Description, arm: Arm, q: Sequence[float]) -> tuple[float, str]:
    """How far the arm is inside something, and what. A link counts by its axis, as its capsule is fat."""
    links = kinematics.capsules(q, arm.mount_m, arm.mount_yaw_rad)[1:]
    found = [
        (-segment_box_distance(link, (*box.low_m, *box.high_m)), f"the {box.name}")
        for box in robot.boxes
        for link in links
    ]
    found += [
        (post.radius_m - segment_segment_distance(link, (*post.a_m, *post.b_m, 0.0)), f"the {post.name}")
        for post in robot.posts
        for link in links
    ]
    found += [
        (capsule[6] - segment_box_distance(capsule, box) - overlap_m, f"its own {part}")
        for part, boxes, capsules, overlap_m in own_parts.meetings(q)
        for box in boxes
        for capsule in capsules
    ]
    return max(found)


def inside(robot: Description, arm: Arm, q: Sequence[float], doubts_rad: Sequence[float]) -> str | None:
    """What the arm would be inside, wherever its zeros lie within their doubt."""
    for shares in itertools.product((0, -0.5, 0.5, -1, 1), repeat=4):
        near = [angle + share * doubt for angle, share, doubt in zip(q, shares, doubts_rad, strict=False)]
        if _deepest(robot, arm, (*near, *q[4:]))[0] <= _DEEP_M:
            return None
    return _deepest(robot, arm, q)[1]


def check(jog: Jog, owner: Owner, report: Report, arm: Arm, fixes: Corrections) -> bool:
    """As the arm would be read with these corrections."""
    robot = jog.config.description
    motors = [jog.robot.motors[name] for name in arm.motors[:5]]
    zeros = [jog.robot.zeros[motor.name] for motor in motors]
    q = [
        (jog.look(motor).position - zero.tick) * fixes.signs.get(motor.name, motor.sign) * RAD_PER_TICK
        for motor, zero in zip(motors, zeros, strict=True)
    ] + [0.0]
    doubts = [math.radians(zero.doubt_deg) for zero in zeros]
    if unknown := [m.name for m, doubt in zip(motors[:4], doubts, strict=False) if doubt > _MOST_DOUBT_RAD]:
        detail = f"Too little is known of the zero of {', '.join(unknown)} to check the arm's pose."
        report.add(f"pose.{arm.name}", "warn", detail)
        return True
    name = f"the {arm.name} arm" if len(robot.arms) > 1 else "the arm"
    question = f"Is {name} folded, with its upper arm leaning back and its elbow bent shut?"
    if what := inside(robot, arm, q, doubts):
        wrong = f"would be inside {what}"
    elif (q[1] > doubts[1] or q[2] < -doubts[2]) and confirm(owner, f"folded.{arm.name}", question):
        wrong = "would be unfolded"
    else:
        report.add(f"pose.{arm.name}", "ok", f"The readings of {name} are those of a pose that it can be in.")
        return True
    report.add(
        f"pose.{arm.name}",
        "fail",
        f"By those answers {name} {wrong}, with {arm.motors[1]} at {math.degrees(q[1]):.0f} degrees and "
        f"{arm.motors[2]} at {math.degrees(q[2]):.0f}. None of its signs was changed. Fold it and try again; "
        "if this repeats, run `robotd setup` to check its mount and record its calibration anew.",
    )
    return False
