"""How hard an arm is pushing or is pushed, estimated from duty and geometry, and the effort that it may have.

Nothing here is measured by a force sensor. Effort that neither gravity, speed nor friction explains is
taken to be a force at the gripper; a payload counts as one.
"""

import math
from collections.abc import Sequence

from firmware_limits.floors import derating
from robotd.body.kinematics import statics
from robotd.body.vectors import damped_inverse
from robotd.control import friction
from robotd.control.friction import BACK_SHARE
from robotd.control.state import ArmState, JointModel, Servo
from robotd.envelope.robot import Robot
from robotd.envelope.speeds import LEAST_FORCE_N

TICKS_PER_RAD = 4096 / math.tau
GRAVITY_RESERVE = 1.35  # printed parts, cables and cameras make arms differ by about this much (guess)
# The share of its load with which a joint rests, halfway between lifting it and being pushed back by it.
_MIDDLE_SHARE = (1 + BACK_SHARE) / 2
_START_DUTY = 12  # the start force of 1.6% (Feetech's default), less what the dead band takes
_STRETCHED_NM = 0.9  # what an arm at full stretch weighs on its shoulder
_INERTIA_NM = 0.3  # the most that a planned ramp asks of a joint
_SHORTEST_LEVER_M = 0.03  # a force along the arm has no lever; do not read noise as one
_SMOOTHING_S = 0.04
_PUSHED_RAD = math.radians(1.3)  # real gears have this much play under load
_PLAY_TICKS = 9  # a joint may fall across 0.62 degrees of play without turning its gears
_TURNED_TICKS = 2  # an encoder may flicker by one


def refresh_model(robot: Robot, arm: ArmState, servos: Sequence[Servo], q: Sequence[float]) -> None:
    """Gravity, friction, the least-squares map from joint torques to a force, and each joint's effort.

    That is enough for the arm's weight, the commanded speed and the granted force. Heat cuts only the
    last, and neither heat nor a weaker grant takes away what the arm needs for the load that it carries.
    At rest the gears hold most of a push, so the same force takes far less effort.
    """
    arm.gravity_nm, arm.columns = statics(q)
    ((a, b, c), (_, d, e), (_, _, f)), det = damped_inverse(arm.columns[:4], _SHORTEST_LEVER_M)
    arm.models, arm.model_age = [], 0
    scale, most_scale = arm.friction.scale, friction.most_scale(arm.friction)
    for servo, gravity_nm, (x, y, z), load_rad in zip(
        servos, arm.gravity_nm, arm.columns, arm.unloaded, strict=True
    ):
        sign = 1.0 if robot.scales[servo.name].rad_per_tick > 0 else -1.0
        duty_per_nm = servo.variant.duty_for_torque(1.0, servo.voltage_v)
        duty_per_tick = servo.variant.duty_for_speed(1.0, servo.voltage_v)
        rad_per_nm = duty_per_nm / (friction.gain(servo, robot.config.position_gain) * TICKS_PER_RAD)
        published_nm = friction.published_nm(servo.variant)
        dry_nm, most_dry_nm = scale * published_nm, most_scale * published_nm
        lever_m = max(_SHORTEST_LEVER_M, math.hypot(x, y, z))
        push_nm = arm.max_force_n * lever_m * derating(robot.floors, servo.temperature_c)
        carried_nm = abs(gravity_nm + load_rad / rad_per_nm / _MIDDLE_SHARE)
        granted_nm = GRAVITY_RESERVE * (_STRETCHED_NM if arm.lost else abs(gravity_nm)) + push_nm
        still_nm = max(granted_nm, carried_nm) + most_dry_nm + published_nm / 2
        stuck_nm = (1 - _MIDDLE_SHARE) * carried_nm + max(0.0, dry_nm - _START_DUTY / duty_per_nm)
        k = sign / det
        arm.models.append(
            JointModel(
                sign * gravity_nm,
                1 / duty_per_nm,
                friction.TURNING_SHARE * duty_per_tick / duty_per_nm,
                (k * (a * x + b * y + c * z), k * (b * x + d * y + e * z), k * (c * x + e * y + f * z)),
                _MIDDLE_SHARE * gravity_nm * rad_per_nm,
                still_nm * duty_per_nm,
                (still_nm + _INERTIA_NM) * duty_per_nm,
                duty_per_tick * TICKS_PER_RAD / robot.period_s,
                max(BACK_SHARE * granted_nm, _MIDDLE_SHARE * carried_nm + published_nm) * duty_per_nm,
                dry_nm,
                most_dry_nm,
                stuck_nm * rad_per_nm,
                sign,
            )
        )


def estimate(arm: ArmState, servos: Sequence[Servo], errors: Sequence[float], dt_s: float) -> None:
    """From the first four joints; the roll has next to no lever.

    Friction leaves a range of loads that a duty could be holding. A joint that has been pushed back from
    its place had the most of them then. Any other has the one that is nearest to its weight.
    """
    fx = fy = fz = 0.0
    for joint in (0, 1, 2, 3):
        servo, model = servos[joint], arm.models[joint]
        net_nm = friction.signed_duty(servo) * model.nm_per_duty - servo.speed * model.drag_nm_per_tick
        load_nm = weight_nm = model.weight_nm
        if -_PUSHED_RAD < errors[joint] < _PUSHED_RAD:
            arm.turned_at[joint], arm.pushed_nm[joint] = servo.position, 0.0
        else:
            _watch_for_push(arm, joint, servo, net_nm, errors[joint])
            load_nm += arm.pushed_nm[joint]
        least_nm, most_nm = net_nm - model.most_dry_nm, net_nm + model.most_dry_nm
        if (swing_nm := arm.swing_nm[joint]) > 0:
            least_nm -= swing_nm
        else:
            most_nm -= swing_nm
        least_nm = least_nm if least_nm > 0 else least_nm / BACK_SHARE
        most_nm = most_nm if most_nm < 0 else most_nm / BACK_SHARE
        load_nm = least_nm if load_nm < least_nm else most_nm if load_nm > most_nm else load_nm
        if extra_nm := load_nm - weight_nm:
            x, y, z = model.force_per_nm
            fx, fy, fz = fx + x * extra_nm, fy + y * extra_nm, fz + z * extra_nm
    blend = dt_s / (dt_s + _SMOOTHING_S)
    x, y, z = arm.force
    arm.force = x, y, z = x + blend * (fx - x), y + blend * (fy - y), z + blend * (fz - z)
    arm.force_n = math.hypot(x, y, z)


def _watch_for_push(arm: ArmState, joint: int, servo: Servo, net_nm: float, error: float) -> None:
    """For a joint that is out of its place. Once it turns back, or with its motor, the push is over."""
    turned, model = servo.position - arm.turned_at[joint], arm.models[joint]
    away = turned * model.sign * error < 0
    if abs(turned) < (_PLAY_TICKS if away and not arm.pushed_nm[joint] else _TURNED_TICKS):
        return
    arm.turned_at[joint] = servo.position
    way = 1 if turned < 0 else -1  # in which the motor resists
    held_nm = net_nm + way * model.dry_nm
    extra_nm = (held_nm / BACK_SHARE if held_nm * way > 0 else held_nm) - model.weight_nm
    extra_nm -= way * max(0.0, way * arm.swing_nm[joint]) / BACK_SHARE
    arm.pushed_nm[joint] = extra_nm if away and extra_nm * way > 0 else 0.0


def contact_threshold_n(max_force_n: float, moving: bool) -> float:
    """Below the grant by what the estimate may miss; inertia adds to the estimate while moving."""
    return max(LEAST_FORCE_N, 0.58 * max_force_n) + (0.4 if moving else 0.0)
