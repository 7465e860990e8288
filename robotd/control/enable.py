"""From `disabled` to `enabled`, a step on each tick: survey, write the profile, read it back, give torque.

Nothing is written until the servos have proved to be the ones that the calibration describes.
"""

from firmware_limits import registers
from firmware_limits.floors import ARMING_SLACK_TICKS, AT_REST_S, MAX_LEAD_TICKS, TICKS_PER_DEGREE
from firmware_limits.latch import Cause
from firmware_limits.motor import MODELS
from firmware_limits.profile import ACCELERATION_CAP, Setting, acceleration_register, profile
from firmware_limits.wishes import Brake, Energise, Hold, Release, SetUp, TorqueOn
from robotd.body.servo_advice import KNOWN_MODELS
from robotd.common.errors import not_at_rest
from robotd.control import arm, gripper, health, hold
from robotd.control.context import Context
from robotd.control.health import label
from robotd.control.state import BaseState, Enabling, Servo

_STEP_TIMEOUT_S = 1.0
_WATCH_S = 0.2
_LURCH_TICKS = 35  # 3 degrees


def problem(ctx: Context) -> Cause | None:
    """Why the robot could not be enabled just now."""
    return health.lost_bus(ctx) or ctx.state.slow or _swapped(ctx) or health.trouble(ctx) or _stranger(ctx)


def _offsets_match(ctx: Context, bus: str, calibrated_as: str) -> bool:
    """Whether the joints that answer on one bus carry the offsets calibrated for another."""
    calibration, robot = ctx.robot.config.calibration, ctx.robot
    wanted = {
        m.id: calibration[m.name].homing_offset
        for m in robot.bus_motors[calibrated_as]
        if m.name in robot.scales
    }
    found = [
        registers.homing_offset(servo.settings) == wanted[servo.id]
        for servo in ctx.state.servos.values()
        if servo.bus == bus and servo.settings and servo.id in wanted
    ]
    return bool(found) and all(found)


def _swapped(ctx: Context) -> Cause | None:
    if len(ctx.robot.bus_motors) != 2:
        return None
    (one, ones), (two, twos) = ctx.robot.bus_motors.items()
    if not (_offsets_match(ctx, one, two) and _offsets_match(ctx, two, one)):
        return None
    unshared = {motor.id for motor in ones} ^ {motor.id for motor in twos}
    mute = {servo.id for servo in ctx.state.servos.values() if servo.silent_s >= health.MUTE_S / 2}
    if (
        _offsets_match(ctx, one, one)
        and _offsets_match(ctx, two, two)
        and not (unshared and mute == unshared)
    ):
        return None  # both arms happen to have the same offsets, and nothing else points to a swap
    missing = f" (no answer from ids {', '.join(map(str, sorted(mute)))})" if mute else ""
    return Cause(
        "bus.swapped",
        f"The ports are swapped: the {one} bus's servos answer on the {two} bus's port, and the reverse"
        f"{missing}. Exchange buses.{one} and buses.{two} in {ctx.robot.config.path}, "
        "and start robotd again.",
    )


def _stranger(ctx: Context) -> Cause | None:
    for servo in ctx.state.servos.values():
        if servo.settings is None or servo.feedback is None:
            continue
        if (model := registers.word_at(servo.settings, registers.MODEL)) not in MODELS:
            return Cause(
                "servo.model", f"{label(servo)} is model {model}. robotd drives only {KNOWN_MODELS}."
            )
        if servo.wheel:
            continue
        found = registers.homing_offset(servo.settings)
        if found != (calibrated := ctx.robot.config.calibration[servo.name].homing_offset):
            return Cause(
                "calibration.mismatch",
                f"{label(servo)} has homing offset {found}, but the calibration file named in "
                f"{ctx.robot.config.path} has {calibrated}. Use this robot's latest file, "
                "or calibrate again.",
            )
        beyond = max(servo.travel[0] - servo.position, servo.position - servo.travel[1])
        if beyond > ARMING_SLACK_TICKS:
            return Cause(
                "joint.out_of_range",
                f"{label(servo)} is {beyond / TICKS_PER_DEGREE:.0f} degrees outside its calibrated range, "
                "and would slam to its limit. Move it back by hand, or calibrate again.",
            )
    return None


def begin(ctx: Context, request_id: int, epoch: int) -> None:
    ctx.state.enabling = Enabling(request_id, epoch, unaudited=list(ctx.state.servos))


def refuse(ctx: Context, cause: Cause) -> None:
    if enabling := ctx.state.enabling:
        ctx.answer(enabling.id, "denied", cause.code, cause.detail)
        ctx.state.enabling = None


def advance(ctx: Context, enabling: Enabling) -> None:
    enabling.elapsed_s += ctx.dt_s
    step = enabling.step
    if step == "survey":
        hold.advance(ctx)
    cause = problem(ctx) or _STEPS[step](ctx, enabling)
    if enabling.step != step:
        enabling.elapsed_s = 0.0
    elif cause is None and enabling.elapsed_s > _STEP_TIMEOUT_S:
        late = enabling.unaudited or [name for name, servo in ctx.state.servos.items() if not servo.live]
        detail = f"{', '.join(late)} did not get through the {step} step. Check the cables, and enable again."
        cause = Cause("servo.unresponsive", detail)
    if cause:
        refuse(ctx, cause)


def _unmet(ctx: Context, servo: Servo) -> list[Setting]:
    """The settings of the profile that this servo does not have."""
    found = servo.settings
    assert found is not None
    travel, gain = None if servo.wheel else servo.travel, ctx.robot.config.position_gain
    gain, led = servo.variant.position_gain(gain), ctx.robot.is_led(servo.name)
    wanted = profile(ctx.robot.floors, travel, found[registers.PHASE], gain, led)
    return [setting for setting in wanted if setting.found_in(found) != setting.value]


def _surveyed(ctx: Context, enabling: Enabling) -> bool:
    return not enabling.unaudited and all(s.surveyed and s.fresh for s in ctx.state.servos.values())


def _turning(ctx: Context) -> list[str]:
    return [name for names in hold.not_at_rest(ctx.state) for name in names if name in ctx.robot.wheels]


def _survey(ctx: Context, enabling: Enabling) -> Cause | None:
    """The hold goes on meanwhile, so a wheel that is braking is waited for."""
    if turning := _turning(ctx):
        if ctx.state.halted_s < AT_REST_S or enabling.elapsed_s < _WATCH_S:
            return None
        return Cause("wheel.unconfirmed", f"{not_at_rest(turning)} Then enable again.")
    if not _surveyed(ctx, enabling):
        return None
    for bus, motors in ctx.robot.bus_motors.items():
        names = [motor.name for motor in motors]
        # Locked first, so that nothing is saved. A mode change clears the acceleration, so that is last.
        rows: dict[int, list[str]] = {registers.LOCK: names}
        for servo in ctx.servos(tuple(names)):
            servo.profiled = None
            for setting in _unmet(ctx, servo):
                rows.setdefault(setting.address, []).append(servo.name)
        enabling.writes[bus] = [
            *rows.items(),
            (ACCELERATION_CAP.address, names),
            (registers.ACCELERATION, names),
        ]
    enabling.step = "write"
    return None


def _write(ctx: Context, enabling: Enabling) -> None:
    """The filter writes to no servo that it has not just heard."""
    if not any(enabling.writes.values()):
        enabling.step, enabling.unaudited = "verify", list(ctx.state.servos)
    for waiting in enabling.writes.values():
        if waiting and all([ctx.state.servos[name].fresh for name in waiting[0][1]]):
            address, names = waiting.pop(0)
            ctx.wishes |= dict.fromkeys(names, SetUp(address))


def _verify(ctx: Context, enabling: Enabling) -> Cause | None:
    if not _surveyed(ctx, enabling):
        return None
    for servo in ctx.state.servos.values():
        assert servo.feedback is not None
        # A cap that could not be raised makes a joint gentler, and denies driving to a wheel.
        ramped = 0 < servo.feedback.acceleration <= acceleration_register(ctx.robot.floors, servo.wheel)
        wrong = [] if ramped else ["acceleration (register 41)"]
        wrong += [f"{one.name} (register {one.address})" for one in _unmet(ctx, servo)]
        if wrong:
            detail = (
                f"{label(servo)} did not take its {wrong[0]}. Enable again; if it repeats, replace the servo."
            )
            return Cause("servo.profile", detail)
    for servo in ctx.state.servos.values():
        assert servo.feedback is not None
        servo.profiled, servo.acceleration = servo.settings, servo.feedback.acceleration
        servo.hold_sag = servo.hold_effort = None
        _first_command(ctx, enabling, servo)
        servo.loose = False
    enabling.step = "torque"
    return None


def _first_command(ctx: Context, enabling: Enabling, servo: Servo) -> None:
    seen = servo.feedback
    assert seen is not None
    servo.step = 0
    if servo.wheel:
        ctx.wishes[servo.name] = Brake()  # a wheel would resume its old speed
    elif not seen.torque:
        enabling.energised_at[servo.name] = servo.position
        ctx.wishes[servo.name] = Energise()
    else:
        # A joint that already holds keeps its goal, and with it its load, unless that goal is stale.
        in_use = not seen.target or abs(seen.target - seen.goal) <= _LURCH_TICKS
        near = servo.name in ctx.robot.gripper_arms or abs(seen.goal - seen.position) <= MAX_LEAD_TICKS
        if not (in_use and near and not servo.loose and servo.travel[0] <= seen.goal <= servo.travel[1]):
            ctx.wishes[servo.name] = Hold(0)


def _torque(ctx: Context, enabling: Enabling) -> Cause | None:
    """Most servos take torque from the goal. Any that does not gets it only once its goal reads back."""
    limp = [servo.name for servo in ctx.state.servos.values() if not servo.live]
    ctx.wishes |= dict.fromkeys(limp, TorqueOn())
    if not limp:
        enabling.step = "watch"
    return _lurch(ctx, enabling, settled=False) or hold.astray(ctx)


def _lurch(ctx: Context, enabling: Enabling, settled: bool) -> Cause | None:
    """A joint pushed across the encoder's seam while limp believes its goal to be a whole turn away."""
    for name, was_at in enabling.energised_at.items():
        servo = ctx.state.servos[name]
        assert servo.feedback is not None
        expected = abs(servo.goal - was_at) + _LURCH_TICKS
        target = servo.feedback.target
        astray = settled and target and abs(target - servo.goal) > abs(servo.goal - was_at) + 5
        if servo.live and (abs(servo.position - servo.goal) > expected or astray):
            ctx.wishes[name] = Release()
            servo.release_s = 0.0  # repeated until feedback shows it limp
            return Cause(
                "servo.lurched",
                f"{label(servo)} set off by itself when given torque, and was released. It has probably been "
                "turned past its encoder's seam. Switch the servos off and on, and enable again.",
            )
    return None


def _watch(ctx: Context, enabling: Enabling) -> Cause | None:
    state = ctx.state
    if cause := _lurch(ctx, enabling, settled=True) or hold.astray(ctx):
        return cause
    servos = state.servos.values()
    if not all(servo.live for servo in servos) or state.resetting or enabling.elapsed_s < _WATCH_S:
        return None
    if any(abs(state.servos[name].speed) > 50 for name in enabling.energised_at):
        return None  # still creeping back into its range
    if not state.latch.enable(enabling.epoch):
        return Cause("state.changed", "The robot's state changed while it was being enabled. Enable again.")
    for name in state.arms:
        arm.adopt(ctx, name)
        gripper.adopt(ctx, name)
    state.base = BaseState(wheels=(0.0,) * len(ctx.robot.wheels))
    state.enabling, state.late_debt_s = None, 0.0
    ctx.answer(enabling.id, "reached", None, "Enabled.")
    return None


_STEPS = {"survey": _survey, "write": _write, "verify": _verify, "torque": _torque, "watch": _watch}
