"""What the robot does whenever it is not enabled: wheels at zero, joints holding, grips kept.

Stopping must not itself cause motion. So only known wheels are zeroed, no goal goes to a limp,
restarted or unread joint, and grippers get nothing but a lower effort.
"""

from firmware_limits import registers, writes
from firmware_limits.floors import MAX_LEAD_TICKS
from firmware_limits.profile import WHEEL_MODE
from robotd.control import force, gripper, lead
from robotd.control.frame import Frame
from robotd.control.health import MUTE_S, STRIKES
from robotd.control.robot import Robot
from robotd.control.state import Servo, State

_BLIND_S = 0.3  # a mute wheel may still hear; later, it may have restarted in position mode
_SETTLE_S = 0.3
_LAG_S = 0.025  # from a reading to the servo's loop acting on the goal; measured on the simulator
_SPARE_NM = 0.18  # held above the load: about half a newton at the gripper for each joint
_PARKED_N = 10.0  # holds the robot on a 5 degree slope, and yields to a hand
RELEASE_S = 2.5
BRAKING_S = 0.8  # owners' wheels come to rest in about 0.5 s; a stop's reply waits for 1 s
_STILL_TICKS_PER_S = 50  # one step of the speed register


def _in_wheel_mode(servo: Servo) -> bool:
    return servo.settings is not None and servo.settings[registers.MODE] == WHEEL_MODE


def is_driven_wheel(servo: Servo) -> bool:
    """Known to be in wheel mode and to have torque. To any other servo, speed 0 is no stop."""
    return bool(servo.wheel and _in_wheel_mode(servo) and servo.feedback and servo.feedback.torque)


def begin(frame: Frame, code: str, detail: str) -> None:
    """Leave `enabled`: end every motion, and note how each joint is to be held."""
    state = frame.state
    for limb in state.limbs():
        if limb.job and not limb.job.answered:
            frame.answer(limb.job.start.id, "killed", code, detail)
        limb.job = None
    state.base.wheels = (0.0,) * len(frame.robot.wheels)
    state.halted_s = 0.0
    for name, arm in state.arms.items():
        for joint, servo in enumerate(frame.servos(frame.robot.body.arms[name].motors[:5])):
            lead_rad = lead.resting(arm, joint)
            weight_nm = force.GRAVITY_RESERVE * abs(arm.gravity_nm[joint])
            _hold(servo, round(lead_rad / frame.robot.scales[servo.name].rad_per_tick), weight_nm)
    for name, jaw in state.grippers.items():
        if jaw.force_n is not None:  # a jaw that was closing still has the effort for its speed
            servo = state.servos[frame.robot.body.arms[name].motors[5]]
            servo.hold_effort = gripper.still_effort(servo, jaw.force_n)
    for servo in frame.servos(frame.robot.body.head.motors if frame.robot.body.head else ()):
        _hold(servo, 0, 0.0)


def _hold(servo: Servo, sag_ticks: int, weight_nm: float) -> None:
    servo.hold_sag, servo.hold_sent = sag_ticks, False
    servo.hold_effort = servo.variant.duty_for_torque(weight_nm, servo.voltage_v)


def release(frame: Frame) -> None:
    for servo in frame.state.servos.values():
        if servo.release_s is None:
            servo.release_s = RELEASE_S


def call_off_release(frame: Frame, code: str, detail: str) -> None:
    """A release is a command like any other, and a stop ends it. A hot joint starts its own again."""
    state = frame.state
    for request_id in state.releasing:
        frame.answer(request_id, "killed", code, detail)
    if state.releasing:
        state.releasing = []
        for servo in state.servos.values():
            servo.release_s = None


def advance(frame: Frame) -> None:
    frame.state.halted_s += frame.dt_s
    for servo in frame.state.servos.values():
        seen = servo.feedback
        if is_driven_wheel(servo):
            _zero(frame, servo)
        if seen is None or not servo.fresh:
            continue
        if not seen.torque:
            servo.release_s = servo.hold_sag = servo.hold_effort = None
            continue
        if not servo.wheel and seen.goal_speed and _in_wheel_mode(servo):
            # Another program made a wheel of this joint, and its speed limit has become a speed.
            frame.packets[servo.bus] = writes.sync_write(registers.GOAL_SPEED, {servo.id: writes.word(0)})
            continue
        if servo.profiled and seen.acceleration != servo.acceleration and frame.state.ticks % 2:
            # It is this ramp that brakes the servo, so another program's gentler one cannot stand.
            # Every other tick leaves the bus free for a release, should this never read back.
            ramp = {servo.id: bytes([servo.acceleration])}
            frame.packets[servo.bus] = writes.sync_write(registers.ACCELERATION, ramp)
        if servo.hot_readings >= STRIKES and servo.release_s is None:
            servo.release_s = RELEASE_S
        if servo.release_s is not None:
            _let_go(frame, servo)
        elif frame.robot.motors[servo.name].role == "gripper":
            if servo.settings:
                limit = frame.robot.gate.grip_effort_limit(servo)
                frame.robot.gate.ease(servo, min(limit, servo.hold_effort or limit))
        elif not servo.wheel:
            _hold_still(frame, servo)
        if servo.effort != seen.effort:
            frame.efforts[servo.name] = servo.effort


def _zero(frame: Frame, wheel: Servo) -> None:
    robot, state, seen = frame.robot, frame.state, wheel.feedback
    assert seen is not None and robot.body.base is not None
    if wheel.fresh:
        # A write can be cancelled and still read back right, so only measured speed confirms it.
        needed = bool(wheel.goal_speed or seen.goal_speed) or (abs(seen.speed) > 50 and not state.ticks % 4)
    else:
        needed = state.halted_s < _BLIND_S and bool(wheel.goal_speed or seen.goal_speed or seen.speed)
    if needed:
        frame.commands[wheel.name] = robot.gate.brake(wheel, len(robot.wheels))
    elif wheel.fresh and not seen.speed:
        torque_nm = _PARKED_N / len(robot.wheels) * robot.body.base.wheel_radius_m
        robot.gate.ease(wheel, wheel.variant.duty_for_torque(torque_nm, wheel.voltage_v))


def _braking_ticks(servo: Servo) -> int:
    """How far a moving joint runs on. Held short of that, it would swing back: motion caused by a stop."""
    return round(servo.speed * (_LAG_S + abs(servo.speed) / (200 * (servo.acceleration or 254))))


def _hold_still(frame: Frame, servo: Servo) -> None:
    seen = servo.feedback
    assert seen is not None
    if servo.hold_sag is not None:
        if servo.hold_sent and (seen.goal == servo.goal or not frame.dt_s):
            servo.hold_sag = None if frame.dt_s else servo.hold_sag
        elif command := frame.robot.gate.hold(servo, servo.hold_sag + _braking_ticks(servo)):
            frame.commands[servo.name] = command
            servo.hold_sent = True
    if servo.hold_effort is not None and frame.state.halted_s >= _SETTLE_S and not seen.speed:
        # Little more than the load needs, so that a trapped hand can push free.
        spare = servo.variant.duty_for_torque(_SPARE_NM, servo.voltage_v)
        frame.robot.gate.ease(servo, max(seen.load, servo.hold_effort) + spare)
        servo.hold_effort = None


def _let_go(frame: Frame, servo: Servo) -> None:
    """Take the effort away gradually, so that the joint settles on its gearbox instead of falling."""
    assert servo.release_s is not None
    servo.hold_sag = None
    if servo.release_s > frame.dt_s:
        frame.robot.gate.ease(servo, servo.effort * (1 - frame.dt_s / servo.release_s))
    elif not (is_driven_wheel(servo) and servo.feedback and servo.feedback.goal_speed):
        frame.limp.append(servo.name)
    servo.release_s = max(0.0, servo.release_s - frame.dt_s)


def wheel_report(robot: Robot, state: State) -> tuple[list[str], list[str]]:
    """The wheels that are told to turn, and those just read at rest. Of the others nothing is new."""
    driven, resting = [], []
    for name in robot.wheels:
        wheel = state.servos[name]
        seen = wheel.feedback if wheel.fresh else None
        if any(state.base.wheels) or (seen and is_driven_wheel(wheel) and seen.goal_speed):
            driven.append(name)
        elif seen and not (seen.torque and (seen.goal_speed or abs(seen.speed) > 50)):
            resting.append(name)
    return driven, resting


def _is_moving(servo: Servo, braking: bool) -> bool:
    """Under its own power. Once a joint has had its time to brake, a small motion is a hand's."""
    seen = servo.feedback
    if seen is None or not seen.torque:
        return False
    if _in_wheel_mode(servo):
        return bool(seen.goal_speed) or abs(seen.speed) > _STILL_TICKS_PER_S
    if abs(seen.speed) <= _STILL_TICKS_PER_S or servo.release_s is not None:
        return False
    ahead = seen.goal - seen.position
    return braking or servo.wheel or (abs(ahead) > MAX_LEAD_TICKS and ahead * seen.speed > 0)


def not_at_rest(state: State) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The servos whose rest cannot be confirmed, and those of which it is too early to say."""
    unconfirmed, settling, braking = [], [], state.halted_s < BRAKING_S
    for servo in state.servos.values():
        if servo.silent_s >= MUTE_S / 2 or servo.bus in state.lost_buses:
            unconfirmed.append(servo.name)
        elif _is_moving(servo, braking):
            (settling if braking else unconfirmed).append(servo.name)
        elif servo.read_at_s <= state.stop_asked_s:
            settling.append(servo.name)
    return tuple(unconfirmed), tuple(settling)
