"""What the robot does whenever it is not enabled: wheels at zero, joints holding, grips kept.

Stopping must not itself cause motion. So no goal goes to a limp, restarted or unread joint, and grippers
get nothing but a lower effort. The filter zeroes the wheels unasked, until that reads back.
"""

from firmware_limits import registers
from firmware_limits.floors import AT_REST_S, MAX_LEAD_TICKS, RUNNING_LEAD_S
from firmware_limits.latch import Cause
from firmware_limits.profile import ACCELERATION_CAP, WHEEL_MODE, stops_at_zero
from firmware_limits.registers import Feedback
from firmware_limits.wishes import Brake, Ease, Hold, Release, SetUp, Wish
from robotd.control import force, friction, gripper, lead
from robotd.control.context import Context
from robotd.control.health import MUTE_S, label
from robotd.control.state import Servo, State
from robotd.envelope.robot import Robot

_SETTLE_S = 0.3
_LAG_S = 0.035  # from a reading to the joint answering its new goal; measured on the simulator
_SPARE_NM = 0.08  # held above the load: a push at the gripper meets about half a newton for each joint
_COOLING_AFTER_S, _COOLING_TICKS = 10.0, 6
_PARKED_N = 10.0  # holds the robot on a 5 degree slope, and yields to a hand
RELEASE_S = 2.5
_STILL_TICKS_PER_S = 50  # one step of the speed register


def _in_wheel_mode(servo: Servo) -> bool:
    return servo.settings is not None and servo.settings[registers.MODE] == WHEEL_MODE


def is_driven_wheel(servo: Servo) -> bool:
    """Known to be set up as a wheel and to have torque. To any other servo, speed 0 is no stop."""
    return bool(servo.wheel and stops_at_zero(servo.settings) and servo.feedback and servo.feedback.torque)


def begin(ctx: Context, code: str, detail: str) -> None:
    """Leave `enabled`: end every motion, and note how each joint is to be held."""
    state = ctx.state
    for limb in state.limbs():
        if limb.job and not limb.job.answered:
            ctx.answer(limb.job.start.id, "killed", code, detail)
        limb.job = None
    state.base.wheels = (0.0,) * len(ctx.robot.wheels)
    state.halted_s = 0.0
    for name, arm in state.arms.items():
        for joint, servo in enumerate(ctx.joints(name)):
            lead_rad = lead.resting(arm, joint)
            weight_nm = friction.BACK_SHARE * force.GRAVITY_RESERVE * abs(arm.gravity_nm[joint])
            _hold(servo, round(lead_rad / ctx.robot.scales[servo.name].rad_per_tick), weight_nm)
    for servo in ctx.servos(ctx.robot.body.head.motors if ctx.robot.body.head else ()):
        _hold(servo, 0, 0.0)


def _hold(servo: Servo, sag_ticks: int, weight_nm: float) -> None:
    servo.hold_sag, servo.hold_sent, servo.rested_at = sag_ticks, False, None
    servo.hold_effort = servo.variant.duty_for_torque(weight_nm, servo.voltage_v)


def release(ctx: Context) -> None:
    for servo in ctx.state.servos.values():
        if servo.release_s is None:
            servo.release_s = RELEASE_S


def call_off_release(ctx: Context, code: str, detail: str) -> None:
    """A release is a command like any other, and a stop ends it. A hot joint starts its own again."""
    state = ctx.state
    for request_id in state.releasing:
        ctx.answer(request_id, "killed", code, detail)
    if state.releasing:
        state.releasing = []
        for servo in state.servos.values():
            servo.release_s = None


def advance(ctx: Context) -> None:
    state = ctx.state
    state.halted_s += ctx.dt_s
    for servo in state.servos.values():
        seen = servo.feedback
        if seen is None or not servo.fresh:
            continue
        if not seen.torque:
            servo.release_s = servo.hold_sag = servo.hold_effort = None
            continue
        if servo.hot and servo.release_s is None:
            servo.release_s = RELEASE_S
        if wish := _wish(ctx, servo, seen):
            ctx.wishes[servo.name] = wish


def _wish(ctx: Context, servo: Servo, seen: Feedback) -> Wish | None:
    robot, ticks = ctx.robot, ctx.state.ticks
    # A write can be cancelled and still read back right, so only measured speed confirms it.
    if is_driven_wheel(servo) and abs(seen.speed) > _STILL_TICKS_PER_S and not ticks % 4:
        return Brake()
    if servo.profiled and seen.acceleration != servo.acceleration and ticks % 2 and ctx.dt_s:
        # It is this ramp that brakes the servo, so another program's gentler one cannot stand.
        # Every other tick is left for a hold or a release, should this never read back.
        # Now and then the cap is rewritten instead, in case that is what was lowered.
        return SetUp(registers.ACCELERATION if ticks % 8 < 7 else ACCELERATION_CAP.address)
    if servo.release_s is not None:
        return _let_go(ctx, servo, seen)
    if servo.wheel:
        return _park(robot, servo) if is_driven_wheel(servo) and not seen.speed else None
    if arm := robot.gripper_arms.get(servo.name):
        # A jaw that was closing still has the effort for its speed, and the ceiling may have come down.
        return Ease(gripper.resting_effort(ctx, arm, servo)) if servo.surveyed else None
    return _hold_still(ctx, servo, seen)


def _park(robot: Robot, wheel: Servo) -> Ease:
    assert robot.body.base is not None
    torque_nm = _PARKED_N / len(robot.wheels) * robot.body.base.wheel_radius_m
    return Ease(wheel.variant.duty_for_torque(torque_nm, wheel.voltage_v))


def _braking_ticks(servo: Servo) -> int:
    """How far a moving joint runs on. Held short of that, it would swing back: motion caused by a stop."""
    seen = servo.feedback
    if seen and seen.target and abs(seen.target - servo.position) > 2 * MAX_LEAD_TICKS:
        return 0  # its own ramp is far off, as after a new offset, so it swings back whatever the goal
    return round(servo.speed * (_LAG_S + abs(servo.speed) / (200 * servo.acceleration)))


def _is_running_out(servo: Servo) -> bool:
    """A brisk joint needs nearly all the way to its goal to brake in, which is more than a hold may lead."""
    ahead = (servo.goal - servo.position) * (1 if servo.speed > 0 else -1)
    return 0 < ahead - MAX_LEAD_TICKS <= RUNNING_LEAD_S * abs(servo.speed)


def _hold_still(ctx: Context, servo: Servo, seen: Feedback) -> Wish | None:
    if servo.hold_sag is not None:
        if not servo.hold_sent and _is_running_out(servo):
            return None
        if not servo.hold_sent or (seen.goal != servo.goal and ctx.dt_s):
            servo.hold_sent = servo.live
            return Hold(servo.hold_sag + _braking_ticks(servo)) if servo.live else None
        if ctx.dt_s:
            servo.hold_sag = None
    if servo.hold_effort is None:
        return _keep_cool(ctx, servo)
    if ctx.state.halted_s < _SETTLE_S or seen.speed:
        return None
    # Little more than the load needs, so that a trapped hand can push free.
    needed, servo.hold_effort = max(seen.load, servo.hold_effort), None
    return Ease(needed + servo.variant.duty_for_torque(_SPARE_NM, servo.voltage_v))


def _keep_cool(ctx: Context, servo: Servo) -> Hold | None:
    """A joint that is left holding for long would overheat, and then be let go."""
    if ctx.state.halted_s < _COOLING_AFTER_S or ctx.state.ticks % _COOLING_TICKS or not servo.live:
        return None
    if servo.rested_at is None or abs(servo.position - servo.rested_at) > friction.DISTURBED_TICKS:
        servo.rested_at = servo.position
    goal = friction.cooler_goal(servo)
    return Hold(goal - servo.position) if goal != servo.goal else None


def _let_go(ctx: Context, servo: Servo, seen: Feedback) -> Wish | None:
    """Take the effort away gradually, so that the joint settles on its gearbox instead of falling."""
    left_s = servo.release_s
    assert left_s is not None
    servo.hold_sag, servo.release_s = None, max(0.0, left_s - ctx.dt_s)
    if left_s > ctx.dt_s:
        return Ease(servo.effort * (1 - ctx.dt_s / left_s))
    return None if is_driven_wheel(servo) and seen.goal_speed else Release()


def astray(ctx: Context) -> Cause | None:
    for wheel in ctx.servos(ctx.state.astray):
        return Cause(
            "wheel.astray",
            f"{label(wheel)} did not follow the goal that leads it, and was released. Prove its firmware "
            f'with `robotd commission`, or set wheel_control = "speed" in {ctx.robot.config.path}.',
        )
    return None


def wheel_report(robot: Robot, state: State) -> tuple[list[str], list[str]]:
    """The wheels that are told to turn, and those just read at rest. Of the others nothing is new."""
    driven, resting = [], []
    for name in robot.wheels:
        wheel = state.servos[name]
        seen = wheel.feedback if wheel.fresh else None
        if any(state.base.wheels) or (seen and is_driven_wheel(wheel) and seen.goal_speed):
            driven.append(name)
        elif seen and not (seen.torque and (seen.goal_speed or abs(seen.speed) > _STILL_TICKS_PER_S)):
            resting.append(name)
    return driven, resting


def _is_moving(servo: Servo, braking: bool) -> bool:
    """Under its own power. Once a joint has had its time to brake, a small motion is a hand's."""
    seen = servo.feedback
    if seen is None or not seen.torque:
        return False
    turning = abs(seen.speed) > _STILL_TICKS_PER_S
    if _in_wheel_mode(servo) or is_driven_wheel(servo):
        return turning or bool(seen.goal_speed)
    if servo.wheel or not turning:
        return turning
    if servo.release_s:
        return False  # it sinks as it is let go; once that time is up, it should have no torque
    ahead = seen.goal - seen.position
    return braking or (abs(ahead) > MAX_LEAD_TICKS and ahead * seen.speed > 0)


def not_at_rest(state: State) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The servos whose rest cannot be confirmed, and those of which it is too early to say."""
    unconfirmed: list[str] = []
    settling: list[str] = []
    braking = state.halted_s < AT_REST_S
    for servo in state.servos.values():
        if servo.silent_s >= MUTE_S / 2 or servo.bus in state.lost_buses:
            unconfirmed.append(servo.name)
        elif _is_moving(servo, braking):
            (settling if braking else unconfirmed).append(servo.name)
        elif servo.read_at_s <= state.stop_asked_s:
            settling.append(servo.name)
    return tuple(unconfirmed), tuple(settling)
