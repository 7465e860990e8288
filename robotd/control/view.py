"""The tick's state as the gateway sees it."""

from firmware_limits import registers
from robotd.control import base, enable, gripper, health, hold
from robotd.control.context import Context
from robotd.control.state import Servo
from robotd.envelope.grant import Range
from robotd.envelope.messages import ArmView, BaseView, HeadView, ServoView, Snapshot


def snapshot(ctx: Context) -> Snapshot:
    state, body = ctx.state, ctx.robot.body
    enabled = state.latch.state == "enabled"
    unconfirmed, settling = ((), ()) if enabled else hold.not_at_rest(state)
    head = None
    if body.head:
        pan, tilt = map(ctx.angle, body.head.motors)
        head = HeadView(_fresh(ctx.servos(body.head.motors)), pan, tilt, ctx.robot.offsets_rad["head"])
    return Snapshot(
        time_s=state.now_s,
        state=state.latch.state,
        cause=state.latch.cause,
        epoch=state.latch.epoch,
        surveyed=state.surveyed,
        problem=None if enabled else enable.problem(ctx),
        unconfirmed=unconfirmed,
        busy={limb: job.start.owner for limb, job in state.jobs().items()},
        servos={name: _servo(servo, state.now_s) for name, servo in state.servos.items()},
        rejected_readings=state.rejected_readings,
        arms={name: _arm(ctx, name, enabled) for name in body.arms},
        head=head,
        base=_base(ctx) if body.base else None,
        pose=state.pose,
        settling=settling,
        denied=ctx.robot.denied,
    )


def _fresh(servos: list[Servo]) -> bool:
    """One lost packet does not make a reading stale; half the time that would stop the robot does."""
    return all([servo.feedback and servo.silent_s < health.MUTE_S / 2 for servo in servos])


def _servo(servo: Servo, now_s: float) -> ServoView:
    seen, settings, steady = servo.feedback, servo.settings, servo.steady
    if seen is None or not steady.known:
        return ServoView(servo.bus, servo.id, None, 0, 0, 0.0, 0.0, 0, 0.0, False, 0.0, ())
    return ServoView(
        servo.bus,
        servo.id,
        now_s - servo.read_at_s,
        seen.position,
        seen.speed,
        seen.load / 10,
        steady.voltage_v,
        steady.temperature_c,
        seen.current * registers.AMPS_PER_UNIT,
        seen.torque == 1,
        seen.effort / 10,
        registers.fault_names(steady.faults) if steady.faults else (),
        *(_from_settings(servo, settings) if settings else (None, None, None, None, None)),
    )


def _from_settings(servo: Servo, settings: bytes) -> tuple[str, bool, int, Range, str]:
    multi_turn = bool(settings[registers.PHASE] & registers.MULTI_TURN)
    firmware, offset = f"{settings[0]}.{settings[1]}", registers.homing_offset(settings)
    return firmware, multi_turn, offset, servo.supply_v, servo.variant.name


def _arm(ctx: Context, name: str, enabled: bool) -> ArmView:
    motors, arm = ctx.robot.body.arms[name].motors, ctx.state.arms[name]
    servos, scales = ctx.servos(motors), [ctx.robot.scales[motor] for motor in motors]
    joints = tuple(map(ctx.angle, motors))
    speeds = tuple([servo.speed * scale.rad_per_tick for servo, scale in zip(servos, scales, strict=True)])
    jaw = scales[5]
    return ArmView(
        fresh=_fresh(servos),
        joints_rad=joints,
        speeds_radps=speeds,
        reference_rad=(*arm.reference, ctx.jaw(name)) if enabled else joints,
        gripper_percent=jaw.to_percent(joints[5]),
        gripper_percent_per_s=100 * speeds[5] / abs(jaw.rad_per_tick) / (jaw.max_tick - jaw.min_tick),
        grip=ctx.state.grippers[name].grip,
        estimated_force_n=arm.force_n if enabled else 0.0,
        estimated_grip_force_n=gripper.estimated_force_n(servos[5]),
        load=ctx.state.grippers[name].load,
        offsets_rad=ctx.robot.offsets_rad[f"{name}_arm"],
        doubt_m=ctx.robot.doubts[name].tip_m(joints),
        roll_known=ctx.robot.doubts[name].roll_known,
    )


def _base(ctx: Context) -> BaseView:
    assert ctx.robot.drive is not None
    wheels = ctx.servos(ctx.robot.wheels)
    moving = any(ctx.state.base.wheels) or any([abs(wheel.speed) > 50 for wheel in wheels])
    twist = ctx.robot.drive.to_twist([wheel.speed for wheel in wheels])
    return BaseView(_fresh(wheels), *twist, moving, *base.top_speeds(ctx))
