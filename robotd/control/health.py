"""Judging feedback: which readings to believe, and what about a servo is a reason to stop."""

from msgspec.structs import replace

from firmware_limits import registers
from firmware_limits.floors import supply_range_v
from firmware_limits.latch import Cause
from firmware_limits.motor import variant_of
from firmware_limits.profile import Setting, brakes_as_planned, has_restarted, profile
from firmware_limits.registers import Feedback
from robotd.body.servo_advice import variant_advice, weak_brake
from robotd.common.errors import Refusal
from robotd.control.context import Context
from robotd.control.state import Inputs, Servo

MUTE_S = 0.1
_COOL_BY_C = 5  # below the heat floor, before a reset
_FASTEST_TICKS_PER_S = 4000  # above an STS3215's free speed (datasheet), and thrice the floor
_JITTER_TICKS = 30
_REBASE_S = 0.5  # once halted, a position that stays jumped for this long is taken as the truth
# Left as they are found, and watched like the profile.
_OWNERS_SETTINGS = (
    Setting("max voltage", registers.MAX_VOLTAGE, 1, 0),
    Setting("min voltage", registers.MIN_VOLTAGE, 1, 0),
    Setting("power-up torque limit", registers.POWER_UP_EFFORT, 2, 0),
    Setting("homing offset", registers.OFFSET, 2, 0),
)


def label(servo: Servo) -> str:
    return f"{servo.name} (id {servo.id} on the {servo.bus} bus)"


def take_readings(ctx: Context, inputs: Inputs) -> Cause | None:
    """Bring every servo up to date. Returns the first fault that this tick's readings show."""
    state, enabled = ctx.state, ctx.state.latch.state == "enabled"
    assert inputs.feedback is not None
    fault = state.doubted = None
    for servo in state.servos.values():
        seen = inputs.feedback[servo.bus].get(servo.id)
        servo.fresh = servo.live = False
        if seen is not None:
            seen = _believed(ctx, servo, seen, enabled)
        if seen is None:
            servo.silent_s += ctx.dt_s
            if servo.silent_s >= MUTE_S - 1e-9:
                fault = fault or _silence(ctx)
        else:
            found = _accept(ctx, servo, seen)
            fault = fault or found
    for bus, audited in inputs.settings.items():
        for motor in ctx.robot.bus_motors[bus]:
            if motor.id in audited:
                found = _take_settings(ctx, state.servos[motor.name], audited[motor.id])
                fault = fault or found
    return fault


def _believed(ctx: Context, servo: Servo, seen: Feedback, enabled: bool) -> Feedback | None:
    state = ctx.state
    window_s, servo.heard_after_s = state.now_s - servo.heard_after_s, state.read_at_s
    sound = 0 <= seen.position <= 4095
    if not sound and servo.settings and servo.settings[registers.PHASE] & registers.MULTI_TURN:
        seen, sound = seen._replace(position=seen.position % 4096), True  # until the profile clears that bit
    reach = _JITTER_TICKS + _FASTEST_TICKS_PER_S * window_s
    jumped = _apart(seen.position, servo.position) > reach
    if servo.refused_position is not None:
        jumped = _still_jumped(servo, seen, reach, ctx.dt_s)
    if jumped and sound:
        if enabled or (servo.profiled and servo.silent_s < _REBASE_S and not state.enabling):
            sound = False
        else:
            # Should the reading be false after all, holding "where it is" would move the joint.
            servo.hold_sag = None
            if servo.wheel and servo.feedback and not state.enabling:
                state.pose = replace(state.pose, known=False)
    if not sound:
        if servo.refused_position is None:
            state.doubted = servo.name
        servo.refused_position = seen.position
        state.rejected_readings += 1
        return None
    servo.refused_position = None
    return seen


def _apart(one: float, other: float) -> float:
    return abs((one - other + 2048) % 4096 - 2048)


def _still_jumped(servo: Servo, seen: Feedback, reach: float, dt_s: float) -> bool:
    """Whether this follows on from the refused reading rather than from the last believed one."""
    assert servo.refused_position is not None
    travel = (servo.speed + seen.speed) / 2 * (servo.silent_s + dt_s)
    off = _apart(seen.position, servo.position + travel)
    if (
        0 <= servo.refused_position <= 4095
        and _apart(seen.position, servo.refused_position + seen.speed * dt_s) < off
    ):
        return off > _JITTER_TICKS
    return off > reach + abs(travel)


def _accept(ctx: Context, servo: Servo, seen: Feedback) -> Cause | None:
    servo.feedback, servo.fresh, servo.silent_s, servo.read_at_s = seen, True, 0.0, ctx.state.now_s
    servo.position, servo.speed = seen.position, seen.speed
    _, volts, servo.temperature_c, faults = servo.steady
    servo.hot = servo.temperature_c >= ctx.robot.floors.max_temperature_c
    low, high = servo.supply_v
    if supplied := low <= volts <= high:
        servo.voltage_v = volts
    written, servo.recent_efforts = servo.recent_efforts, (seen.effort,)

    if servo.profiled is None:
        # Not ours yet: whatever its registers hold is what it was last told.
        servo.goal, servo.goal_speed, servo.effort = seen.goal, seen.goal_speed, seen.effort
        return condition(ctx, servo)
    if has_restarted(seen, servo.power_up_effort):
        return _restarted(servo, seen)
    servo.live = seen.torque == 1 and supplied
    if faults or servo.hot or not supplied:
        return condition(ctx, servo)
    if seen.torque != 1 and servo.name in ctx.state.resetting:
        return None
    if seen.torque != 1 and not (servo.loose or seen.status):  # with a fault, it may have unloaded itself
        return _drift(servo, "torque", registers.TORQUE, 1, seen.torque)
    if seen.acceleration != servo.acceleration:
        return _drift(servo, "acceleration", registers.ACCELERATION, servo.acceleration, seen.acceleration)
    if seen.effort not in written:
        return _drift(servo, "torque limit", registers.EFFORT, servo.effort, seen.effort)
    return None


def _restarted(servo: Servo, seen: Feedback) -> Cause:
    servo.profiled = servo.settings = None
    if servo.wheel and seen.torque:
        servo.release_s = 0.0  # it may be in position mode, chasing a wheel's meaningless goal
    # A command that crossed the restart has rewritten the effort, which is all that tells the two apart.
    otherwise = (
        ""
        if seen.effort == servo.power_up_effort
        else ", or another program changed its mode (register 33) or acceleration (register 41)"
    )
    return Cause(
        "servo.restarted",
        f"{label(servo)} restarted, most likely from a dip in its supply{otherwise}. "
        "Check the power supply and its cables, then reset.",
    )


def _take_settings(ctx: Context, servo: Servo, settings: bytes) -> Cause | None:
    floors = ctx.robot.floors
    if servo.settings and servo.settings != settings:
        # A new offset shifts every reading, and the joint sets off after its old goal until it is held.
        shift = registers.homing_offset(servo.settings) - registers.homing_offset(settings)
        if shift and servo.refused_position is not None:
            servo.position, servo.refused_position = (servo.position + shift) % 4096, None
    servo.settings, servo.audit_retries = settings, 0
    servo.power_up_effort = registers.word_at(settings, registers.POWER_UP_EFFORT)
    servo.variant = variant_of(settings, ctx.robot.config.variants.get(servo.name))
    servo.supply_v = supply_range_v(floors, servo.variant, settings)
    if ctx.state.enabling and servo.name in ctx.state.enabling.unaudited:
        ctx.state.enabling.unaudited.remove(servo.name)
    expected = servo.profiled
    if expected is None or settings == expected:
        return None
    address = next(at for at in range(len(settings)) if settings[at] != expected[at])
    named = profile(floors, None if servo.wheel else servo.travel, 0, led=ctx.robot.is_led(servo.name))
    for setting in (*named, *_OWNERS_SETTINGS):
        if setting.address <= address < setting.address + setting.size:
            return _drift(
                servo, setting.name, setting.address, setting.found_in(expected), setting.found_in(settings)
            )
    return _drift(servo, "setting", address, expected[address], settings[address])


def _drift(servo: Servo, what: str, address: int, expected: int, found: int) -> Cause:
    return Cause(
        "servo.drift",
        f"{label(servo)} has its {what} (register {address}) at {found}, not {expected}. "
        "End any other program that uses the bus, then reset.",
    )


def condition(ctx: Context, servo: Servo, cool_by_c: float = 0) -> Cause | None:
    """What is wrong with a servo that answers."""
    (known, volts, temperature_c, faults), floors = servo.steady, ctx.robot.floors
    low, high = servo.supply_v
    if known and not low <= volts <= high:
        step = "Switch it off now, as this can destroy it, and" if volts > high else "Charge the battery or"
        return Cause(
            "servo.voltage",
            f"{label(servo)} has a supply of {volts:.1f} V; this {servo.variant.name} servo "
            f"is limited to {low:.1f} to {high:.1f} V. {step} use the right supply."
            + variant_advice(floors, servo.settings, ctx.robot.config.variants.get(servo.name), volts),
        )
    if temperature_c >= floors.max_temperature_c or temperature_c > floors.max_temperature_c - cool_by_c:
        return Cause(
            "servo.hot",
            f"{label(servo)} is at {temperature_c} C, and the limit is {floors.max_temperature_c:g} C, "
            "at which it is eased down and released. "
            f"Let it cool to {floors.max_temperature_c - _COOL_BY_C:g} C.",
        )
    if faults:
        return Cause(
            "servo.faulted",
            f"{label(servo)} answers, but reports a fault: {', '.join(registers.fault_names(faults))}. "
            "Remove the cause; if the fault stays, switch the servos off and on.",
        )
    return None


def require_brakes(ctx: Context) -> None:
    """The filter would not turn such a wheel either. This says why."""
    for wheel in ctx.servos(ctx.robot.wheels):
        if wheel.feedback and not brakes_as_planned(ctx.robot.floors, wheel.feedback):
            raise Refusal("wheel.weak_brake", weak_brake(label(wheel), wheel.feedback.acceleration))


def _silence(ctx: Context) -> Cause:
    silent = [servo for servo in ctx.state.servos.values() if servo.silent_s >= MUTE_S / 2]
    for servo in silent:
        if servo.refused_position is not None and servo.heard_after_s > ctx.state.now_s - MUTE_S:
            return Cause(
                "servo.implausible",
                f"{label(servo)} reports position {servo.refused_position} where it was at {servo.position}, "
                "which cannot be true. Check its encoder and cable, then reset.",
            )
    parts = []
    for bus, motors in ctx.robot.bus_motors.items():
        if mute := [servo for servo in silent if servo.bus == bus]:
            ids = ", ".join(f"id {servo.id} ({servo.name})" for servo in mute)
            if len(mute) == len(motors):
                parts.append(
                    f"Nothing answers on the {bus} bus: {ids}. Check its servo power and first cable."
                )
            else:
                parts.append(f"No answer on the {bus} bus from {ids}. Check the cable into id {mute[0].id}.")
    return Cause("servo.mute", " ".join(parts))


def lost_bus(ctx: Context) -> Cause | None:
    for bus in ctx.state.lost_buses:
        return Cause(
            "bus.lost",
            f"The adapter of the {bus} bus ({ctx.robot.config.buses[bus]}) is gone, so its servos can be "
            "neither stopped nor read. Cut their power if they move. Plug it in again, then reset.",
        )
    return None


def trouble(ctx: Context) -> Cause | None:
    """What is still wrong now. While there is any, a stop cannot be reset."""
    if cause := lost_bus(ctx):
        return cause
    servos = ctx.state.servos.values()
    if any(servo.silent_s >= MUTE_S / 2 for servo in servos):
        return _silence(ctx)
    for servo in servos:
        if servo.feedback and (cause := condition(ctx, servo, _COOL_BY_C)):
            return cause
    return None
