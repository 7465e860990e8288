"""How hard an arm is pushing, estimated from duty and geometry, and how much effort it may have.

Nothing here is measured by a force sensor. Effort that neither gravity nor speed explains is taken
to be a force at the gripper; a payload counts as one.
"""

import math
from collections.abc import Sequence

from firmware_limits.floors import derating
from firmware_limits.profile import POSITION_GAIN
from robotd.body.kinematics import statics, tip
from robotd.control.robot import Robot
from robotd.control.state import ArmState, Joints, Servo

TICKS_PER_RAD = 4096 / math.tau
FRICTION_NM = 0.06  # of one gearbox, from the SO-101's published model
GRAVITY_RESERVE = 1.35  # printed parts, cables and cameras make arms differ by about this much (guess)
# Published system identification: a quarter of the P gain, in 0.1% duty per tick of error.
_DUTY_PER_RAD = POSITION_GAIN / 4 * TICKS_PER_RAD
_INERTIA_NM = 0.3  # the most that a planned ramp asks of a joint
_SHORTEST_LEVER_M = 0.03  # a force along the arm has no lever; do not read noise as one
_SMOOTHING_S = 0.04
_STICKS_OUT_M = 0.16  # a gripper further than this from its mount may be beyond the cart's edge
LEAST_FORCE_N = 2.5  # anything less is lost in the gearboxes' friction


def refresh_model(arm: ArmState, q: Joints) -> None:
    """Gravity and the least-squares map from joint torques to a force. Both change slowly."""
    arm.gravity_nm, arm.columns = statics(q)
    xx = yy = zz = _SHORTEST_LEVER_M**2
    xy = xz = yz = 0.0
    for x, y, z in arm.columns[:4]:
        xx, yy, zz, xy, xz, yz = xx + x * x, yy + y * y, zz + z * z, xy + x * y, xz + x * z, yz + y * z
    a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
    d, e, f = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
    det = xx * a + xy * b + xz * c
    arm.force_rows = tuple(
        ((a * x + b * y + c * z) / det, (b * x + d * y + e * z) / det, (c * x + e * y + f * z) / det)
        for x, y, z in arm.columns[:4]
    )
    arm.levers_m = tuple(max(_SHORTEST_LEVER_M, math.hypot(*column)) for column in arm.columns)


def signed_duty(servo: Servo) -> int:
    """A position loop pushes toward its target, which gives the duty a sign whatever its sign bit means."""
    seen = servo.feedback
    assert seen is not None
    target = seen.target if abs(seen.target - servo.goal) < 100 else servo.goal
    return seen.load if target >= servo.position else -seen.load


def estimate(arm: ArmState, servos: Sequence[Servo], signs: Sequence[int], dt_s: float) -> None:
    fx = fy = fz = 0.0
    for servo, sign, gravity_nm, (x, y, z) in zip(
        servos, signs, arm.gravity_nm, arm.force_rows, strict=False
    ):
        variant, volts = servo.variant, servo.voltage_v
        nm_per_duty = variant.stall_nm_per_v * volts / 1000
        extra_nm = signed_duty(servo) * nm_per_duty - sign * gravity_nm
        if servo.speed * extra_nm > 0:
            # Turning uses up some of the duty. It can explain all of the excess, but never reverse it.
            drag_nm = variant.duty_for_speed(abs(servo.speed), volts) * nm_per_duty + FRICTION_NM
            extra_nm = math.copysign(max(0.0, abs(extra_nm) - drag_nm), extra_nm)
        extra_nm *= sign
        fx, fy, fz = fx + x * extra_nm, fy + y * extra_nm, fz + z * extra_nm
    blend = dt_s / (dt_s + _SMOOTHING_S)
    x, y, z = arm.force
    arm.force = (x + blend * (fx - x), y + blend * (fy - y), z + blend * (fz - z))
    arm.force_n = math.hypot(*arm.force)


def contact_threshold_n(max_force_n: float, moving: bool) -> float:
    """Below the grant by what the estimate may miss; inertia adds to the estimate while moving."""
    return max(LEAST_FORCE_N, 0.65 * max_force_n) + (1.5 if moving else 0.0)


def carried_push_n(arms: Sequence[tuple[Sequence[float], float]]) -> float:
    """The push that wheels may add, given each arm's joints and granted force. Infinite with all folded.

    An arm cannot feel a push along itself, so while one sticks out the wheels must not give one.
    """
    least_n = math.inf
    for q, max_force_n in arms:
        if max_force_n < least_n:
            x, y, _ = tip(q)
            least_n = max_force_n if x * x + y * y > _STICKS_OUT_M**2 else least_n
    return max(LEAST_FORCE_N, 0.85 * least_n)


def carrying_share(push_n: float) -> float:
    """The share of top speed at which a cart that runs an arm into something rocks on it only briefly.

    Fitted on the simulator with `make force`.
    """
    return 1.0 if push_n == math.inf else min(0.7, 0.12 + 0.042 * push_n)


def sag_rad(servo: Servo, torque_nm: float) -> float:
    """How far a goal must lead the joint for the servo to give this torque."""
    return servo.variant.duty_for_torque(torque_nm, servo.voltage_v) / _DUTY_PER_RAD


def effort(robot: Robot, arm: ArmState, servo: Servo, joint: int, speed_radps: float) -> float:
    """Enough for the arm's weight, the commanded speed and the granted force. Heat cuts only the last."""
    push_nm = arm.max_force_n * arm.levers_m[joint] * derating(robot.floors, servo.temperature_c)
    torque_nm = GRAVITY_RESERVE * abs(arm.gravity_nm[joint]) + 2 * FRICTION_NM + push_nm
    variant, volts = servo.variant, servo.voltage_v
    if speed_radps:
        turning = variant.duty_for_speed(speed_radps * TICKS_PER_RAD, volts)
        return variant.duty_for_torque(torque_nm + _INERTIA_NM, volts) + turning
    return variant.duty_for_torque(torque_nm, volts)
