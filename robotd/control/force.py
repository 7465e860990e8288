"""How hard an arm is pushing, estimated from duty and geometry, and how much effort it may have.

Nothing here is measured by a force sensor. Effort that neither gravity nor speed explains is taken
to be a force at the gripper; a payload counts as one.
"""

import math
from collections.abc import Sequence

from firmware_limits.floors import derating
from robotd.body.kinematics import statics
from robotd.body.vectors import damped_inverse
from robotd.control.state import ArmState, JointModel, Servo
from robotd.envelope.robot import Robot
from robotd.envelope.speeds import LEAST_FORCE_N

TICKS_PER_RAD = 4096 / math.tau
FRICTION_NM = 0.06  # of one gearbox, from the SO-101's published model
GRAVITY_RESERVE = 1.35  # printed parts, cables and cameras make arms differ by about this much (guess)
_INERTIA_NM = 0.3  # the most that a planned ramp asks of a joint
_SHORTEST_LEVER_M = 0.03  # a force along the arm has no lever; do not read noise as one
_SMOOTHING_S = 0.04


def refresh_model(robot: Robot, arm: ArmState, servos: Sequence[Servo], q: Sequence[float]) -> None:
    """Gravity, the least-squares map from joint torques to a force, and the effort that each joint may have.

    That is enough for the arm's weight, the commanded speed and the granted force. Heat cuts only the
    last, and neither heat nor a weaker grant takes away what the arm needs for the load that it carries.
    """
    arm.gravity_nm, arm.columns = statics(q)
    ((a, b, c), (_, d, e), (_, _, f)), det = damped_inverse(arm.columns[:4], _SHORTEST_LEVER_M)
    arm.models, arm.model_age = [], 0
    duty_per_rad = robot.config.position_gain / 4 * TICKS_PER_RAD
    for servo, gravity_nm, (x, y, z), load_rad in zip(
        servos, arm.gravity_nm, arm.columns, arm.unloaded, strict=True
    ):
        sign = 1.0 if robot.scales[servo.name].rad_per_tick > 0 else -1.0
        duty_per_nm = servo.variant.duty_for_torque(1.0, servo.voltage_v)
        duty_per_tick = servo.variant.duty_for_speed(1.0, servo.voltage_v)
        lever_m = max(_SHORTEST_LEVER_M, math.hypot(x, y, z))
        push_nm = arm.max_force_n * lever_m * derating(robot.floors, servo.temperature_c)
        carried_nm = abs(gravity_nm + load_rad * duty_per_rad / duty_per_nm)
        still_nm = max(GRAVITY_RESERVE * abs(gravity_nm) + push_nm, carried_nm) + 2 * FRICTION_NM
        k = sign / det
        arm.models.append(
            JointModel(
                sign * gravity_nm,
                1 / duty_per_nm,
                duty_per_tick / duty_per_nm,
                (k * (a * x + b * y + c * z), k * (b * x + d * y + e * z), k * (c * x + e * y + f * z)),
                gravity_nm * duty_per_nm / duty_per_rad,
                still_nm * duty_per_nm,
                (still_nm + _INERTIA_NM) * duty_per_nm,
                duty_per_tick * TICKS_PER_RAD / robot.period_s,
            )
        )


def estimate(arm: ArmState, servos: Sequence[Servo], dt_s: float) -> None:
    """From the first four joints; the roll has next to no lever."""
    fx = fy = fz = 0.0
    for joint in (0, 1, 2, 3):
        servo, model = servos[joint], arm.models[joint]
        seen = servo.feedback
        assert seen is not None
        # A position loop pushes toward its target, which gives the duty a sign whatever its sign bit means.
        target = seen.target if -100 < seen.target - servo.goal < 100 else servo.goal
        duty = seen.load if target >= servo.position else -seen.load
        extra_nm = duty * model.nm_per_duty - model.weight_nm
        if servo.speed * extra_nm > 0:
            # Turning uses up some of the duty. It can explain all of the excess, but never reverse it.
            extra_nm -= servo.speed * model.drag_nm_per_tick + (FRICTION_NM if extra_nm > 0 else -FRICTION_NM)
            if servo.speed * extra_nm <= 0:
                continue
        x, y, z = model.force_per_nm
        fx, fy, fz = fx + x * extra_nm, fy + y * extra_nm, fz + z * extra_nm
    blend = dt_s / (dt_s + _SMOOTHING_S)
    x, y, z = arm.force
    arm.force = x, y, z = x + blend * (fx - x), y + blend * (fy - y), z + blend * (fz - z)
    arm.force_n = math.hypot(x, y, z)


def contact_threshold_n(max_force_n: float, moving: bool) -> float:
    """Below the grant by what the estimate may miss; inertia adds to the estimate while moving."""
    return max(LEAST_FORCE_N, 0.65 * max_force_n) + (1.3 if moving else 0.0)
