"""One tick: judge health, obey stops and intents, advance motions, and put its wishes to the filter.

`Tick.step` depends on nothing but its state and inputs. It reads no clock and does no I/O, so
tests run it faster than real time and a recording replays through it.
"""

import math

import msgspec

from firmware_limits.filter import Filter, Part
from firmware_limits.latch import Cause
from robotd.common.errors import Refusal
from robotd.common.processes import GATEWAY_DEADLINE_S, SHUTDOWN
from robotd.control import arm, base, ceiling, enable, gripper, head, health, hold, odometry, streams
from robotd.control.context import Context, end
from robotd.control.state import Inputs, Job, Outputs, State
from robotd.envelope import messages as m
from robotd.envelope.bounds import Envelopes
from robotd.envelope.robot import Robot

_AUDIT_EVERY = 5  # ticks; every servo's settings are then re-read about twice a second
_AUDIT_RETRIES = 2  # each can take half a tick
LONGEST_TICK = 1.25  # periods, on average
_LATE_DEBT_S = 0.4  # a second at half the rate, or longer at a little under it
_LONGEST_BLIND_S = 0.5  # the longest watchdog deadline


class Tick:
    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        self._envelopes = Envelopes(robot)
        gain, variants = robot.config.position_gain, robot.config.variants
        parts = [
            Part(
                name,
                motor.bus,
                motor.id,
                motor.role,
                *robot.ranges(name),
                gain,
                variants.get(name),
                robot.is_led(name),
            )
            for name, motor in robot.motors.items()
        ]
        self._filter = Filter(robot.floors, robot.config.rate_hz, parts, robot.wheels, robot.wheelbase)

    def context(self, state: State, dt_s: float = 0.0) -> Context:
        return Context(self.robot, self._envelopes.within(state.ceiling), state, dt_s)

    def step(self, state: State, inputs: Inputs) -> Outputs:
        # While control decides, the filter's memory is out of its reach.
        memory, state.filter_memory = state.filter_memory, {}
        try:
            if inputs.feedback is not None:
                for name, steady in self._filter.observe(memory, inputs.feedback, inputs.settings).items():
                    state.servos[name].steady = steady
            ctx = self._decide(state, inputs)
            packets, told, state.resetting, state.astray = self._filter.write(memory, state.latch, ctx.wishes)
        finally:
            state.filter_memory = memory
        for name, command in told.items():
            servo = state.servos[name]
            servo.goal, servo.step, servo.goal_speed, servo.effort = command
            servo.recent_efforts += (servo.effort,)
        audits = inputs.feedback is not None and not state.resetting  # or it would cross that wheel's reply
        return Outputs(packets, _audit(ctx) if audits else {}, ctx.results)

    def _decide(self, state: State, inputs: Inputs) -> Context:
        state.now_s, state.lost_buses = inputs.now_s, inputs.lost_buses
        full = inputs.feedback is not None
        gap_s = inputs.now_s - state.read_at_s
        # When the whole machine pauses, nobody had the chance to speak. Only time that we ran counts.
        ctx = self.context(state, min(gap_s, 2 * self.robot.period_s) if full else 0.0)
        fault = None
        if full:
            state.held, state.slow = inputs.held, inputs.slow
            fault = _judge(ctx, inputs, gap_s) or state.held
            state.ticks, state.read_at_s = state.ticks + 1, inputs.now_s
        for stop in inputs.stops:
            _obey_stop(ctx, stop.code, stop.detail)
        if fault and state.latch.state != "stopped":
            _obey_stop(ctx, fault.code, fault.detail)
        for stop in inputs.stops:
            if stop.id:
                ctx.answer(stop.id, "reached", None, "Stopped.")
        ctx.sweep_m = base.sweep_m(ctx)
        if inputs.ceiling:
            ceiling.offer(ctx, inputs.ceiling)
        for intent in inputs.intents:
            _obey(ctx, intent)

        if state.latch.state == "enabled":
            if full:
                _move(ctx)
        elif state.enabling:
            if full:
                enable.advance(ctx, state.enabling)
        else:
            hold.advance(ctx)
            _report_release(ctx)
        if state.next_ceiling:
            ceiling.settle(ctx)
        return ctx


def _judge(ctx: Context, inputs: Inputs, gap_s: float) -> Cause | None:
    """The fault, if any, that must latch. Before it is enabled, a robot may be unpowered or unplugged."""
    state, robot = ctx.state, ctx.robot
    fault = health.take_readings(ctx, inputs)
    odometry.update(ctx)
    state.guardian_quiet_s = 0.0 if inputs.guardian_heard else state.guardian_quiet_s + ctx.dt_s
    state.gateway_quiet_s += ctx.dt_s
    for intent in inputs.intents:
        if isinstance(intent, m.Ping):
            state.gateway_pid = intent.pid
            state.gateway_quiet_s = max(0.0, min(state.gateway_quiet_s, inputs.now_s - intent.heard_s))
    if state.guardian_quiet_s > max(0.15, robot.config.watchdog_ms / 1000):
        return Cause("guardian.frozen", "The guardian process stopped answering. Restart robotd, then reset.")
    if state.gateway_quiet_s > GATEWAY_DEADLINE_S and (state.gateway_pid or state.latch.state == "enabled"):
        detail = "The gateway process stopped answering, so a stop could not have been heard. Reset to go on."
        return Cause("gateway.frozen", detail)
    if state.latch.state != "enabled":
        for servo in state.servos.values():
            if servo.hot and servo.feedback and servo.feedback.torque:
                return health.condition(ctx, servo)
        return None

    state.late_debt_s = max(
        0.0, state.late_debt_s + min(gap_s, 4 * robot.period_s) - LONGEST_TICK * robot.period_s
    )
    if state.late_debt_s > _LATE_DEBT_S:
        detail = (
            f"The loop cannot keep {robot.config.rate_hz} Hz. Lighten the computer's load or lower rate_hz."
        )
        fault = fault or Cause("loop.late", detail)
    if gap_s > _LONGEST_BLIND_S and any(state.base.wheels):
        detail = (
            f"The computer paused for {gap_s:.1f} s while the base drove on. Check where it is, then reset."
        )
        fault = fault or Cause("loop.paused", detail)
    return health.lost_bus(ctx) or hold.astray(ctx) or state.slow or fault


def _obey_stop(ctx: Context, code: str, detail: str) -> None:
    _halt(ctx, code, detail)
    hold.call_off_release(ctx, code, detail)
    if code != SHUTDOWN:
        ctx.state.latch.stop(Cause(code, detail))


def _halt(ctx: Context, code: str, detail: str) -> None:
    ctx.state.stop_asked_s = ctx.state.now_s
    enable.refuse(ctx, Cause(code, detail))
    if ctx.state.latch.state == "enabled":
        hold.begin(ctx, code, detail)
    ctx.state.latch.disable()


def _move(ctx: Context) -> None:
    body = ctx.robot.body
    if body.base:
        base.advance(ctx)
    for name in body.arms:
        arm.advance(ctx, name)
        gripper.advance(ctx, name)
    if body.head:
        head.advance(ctx)
    if ctx.fault:
        ctx.wishes.clear()
        _obey_stop(ctx, ctx.fault.code, ctx.fault.detail)
        hold.advance(ctx)


def _obey(ctx: Context, intent: m.Intent) -> None:
    if isinstance(intent, m.Ping):
        return
    try:
        if isinstance(intent, m.Start):
            _start(ctx, intent)
        elif isinstance(intent, m.Aim):
            streams.aim(ctx, intent)
        elif isinstance(intent, m.Enable):
            _enable(ctx, intent)
        elif isinstance(intent, m.Disable):
            _disable(ctx, intent)
        else:
            if isinstance(intent, m.Cancel):
                _cancel(ctx, intent)
            elif isinstance(intent, m.Reset):
                _reset(ctx, intent)
            else:
                _set_pose(ctx, intent)
            ctx.answer(intent.id, "reached", None, "Done.")
    except Refusal as refusal:
        ctx.answer(intent.id, "denied", refusal.code, refusal.detail)


def _state_refusal(state: str, cause: Cause | None) -> Refusal:
    """Why a request that needs `enabled`, or was made under another epoch, cannot be carried out."""
    if cause:
        return Refusal(
            "state.stopped", f"The robot is stopped ({cause.code}). The operator must reset, then enable."
        )
    if state == "disabled":
        return Refusal("state.disabled", "The robot is disabled. The operator must enable it.")
    return _changed()


def _changed() -> Refusal:
    return Refusal("state.changed", "The robot was stopped or disabled after this was sent. Send it again.")


def _start(ctx: Context, start: m.Start) -> None:
    state, motion, job = ctx.state, start.motion, Job(start)
    if not state.latch.permits(start.epoch):
        raise _state_refusal(state.latch.state, state.latch.cause)
    ceiling.require_settled(ctx)
    ctx.check_time(job)
    if job.ending or math.isnan(start.deadline_s):
        raise Refusal("motion.expired", "The command ran out of time before it could start. Send it again.")
    try:
        ctx.envelope(job)
    except msgspec.DecodeError:
        raise Refusal("motion.malformed", "The command came without a readable grant.") from None
    if isinstance(motion, m.ArmPath | m.GripperMove) and motion.arm not in state.arms:
        raise Refusal("limb.unknown", "This robot has no such arm.")
    if not isinstance(motion, m.Limp):
        ctx.robot.require_trusted(m.limb_of(motion))
    if isinstance(motion, m.ArmPath):
        arm.begin(ctx, job, motion)
    elif isinstance(motion, m.GripperMove):
        gripper.begin(ctx, job, motion.arm, motion)
    elif isinstance(motion, m.HeadMove):
        head.begin(ctx, job, motion)
    elif isinstance(motion, m.Follow | m.Limp):
        streams.begin(ctx, job, motion)
    else:
        health.require_brakes(ctx)
        base.begin(ctx, job, motion)


def _cancel(ctx: Context, cancel: m.Cancel) -> None:
    for job in ctx.state.jobs().values():
        if job.start.owner == cancel.owner and cancel.motion in (None, job.start.id):
            end(job, "killed", cancel.code, cancel.detail)


def _enable(ctx: Context, request: m.Enable) -> None:
    state, latch = ctx.state, ctx.state.latch
    if latch.state == "enabled":
        ctx.answer(request.id, "reached", None, "Already enabled.")
    elif latch.cause:
        raise Refusal(
            "state.stopped", f"The robot is stopped: {latch.cause.detail} Reset it before enabling."
        )
    elif request.epoch != latch.epoch:
        raise _changed()
    elif state.enabling or any(
        # One that has been silent for longer is named by `enable`, which then refuses.
        servo.release_s is not None and servo.silent_s < health.MUTE_S / 2
        for servo in state.servos.values()
    ):
        raise Refusal("state.busy", "The robot is still being enabled or released. Try again in a moment.")
    else:
        enable.begin(ctx, request.id, request.epoch)


def _disable(ctx: Context, request: m.Disable) -> None:
    current = request.epoch == ctx.state.latch.epoch
    why = "state.disabled", "The robot was disabled."
    _halt(ctx, *why)
    if request.release:
        if not current:
            raise _changed()
        hold.release(ctx)
        ctx.state.releasing.append(request.id)
    else:
        hold.call_off_release(ctx, *why)
        ctx.answer(request.id, "reached", None, "Holding still.")


def _report_release(ctx: Context) -> None:
    state = ctx.state
    if not state.releasing:
        return
    holding = [servo for servo in state.servos.values() if servo.release_s is not None]
    if any(servo.silent_s < health.MUTE_S for servo in holding):
        return
    for request_id in state.releasing:
        if holding:
            names = ", ".join(servo.name for servo in holding)
            ctx.answer(request_id, "denied", "servo.mute", f"{names} did not answer, and may still hold.")
        else:
            ctx.answer(request_id, "reached", None, "Released.")
    for servo in holding:
        servo.release_s = None  # it must not go limp unasked when it comes back
    state.releasing = []


def _reset(ctx: Context, request: m.Reset) -> None:
    state = ctx.state
    if state.latch.state != "stopped":
        return
    if not state.surveyed:
        raise Refusal("state.busy", "The servos are still being read. Try again in a moment.")
    if cause := state.held or state.slow or health.trouble(ctx):
        raise Refusal(cause.code, f"The robot cannot be reset yet. {cause.detail}")
    if state.guardian_quiet_s > 0.1:
        raise Refusal("guardian.frozen", "The guardian process is not answering. Restart robotd.")
    if not state.latch.reset(request.epoch):
        raise _changed()


def _set_pose(ctx: Context, request: m.SetPose) -> None:
    state = ctx.state
    doubt = request.uncertainty_m, request.uncertainty_rad
    if not all(map(math.isfinite, (request.x, request.y, request.heading, *doubt))) or min(doubt) < 0:
        raise Refusal("pose.malformed", "A pose needs finite numbers.")
    if state.jobs() or any(state.base.wheels):
        raise Refusal("limb.busy", "The robot is moving. Set its pose once it is at rest.")
    if request.replaces not in (None, state.pose):
        raise Refusal("limb.busy", "The robot has moved since it was sighted.")
    heading = math.remainder(request.heading, math.tau)
    state.pose = m.Pose(request.x, request.y, heading, request.known, *doubt, state.pose.wheel_ticks)


def _audit(ctx: Context) -> dict[str, int]:
    """Whose settings to read next: any that are missing, or else each servo in turn.

    A lost reply is asked for again, since that servo's next turn is a whole round away.
    """
    state, chosen = ctx.state, {}
    waiting = state.enabling.unaudited if state.enabling else ()
    routine = not state.ticks % _AUDIT_EVERY
    unanswered = {it.bus: it for it in state.servos.values() if it.audit_retries and it.fresh}
    if state.latch.state == "enabled" and not (routine or state.doubted or unanswered):
        return {}
    for bus, motors in ctx.robot.bus_motors.items():
        servos = [
            servo
            for servo in ctx.servos(tuple(m.name for m in motors))
            if servo.silent_s < health.MUTE_S / 2 or servo.refused_position is not None
        ]
        urgent = [servo for servo in servos if servo.settings is None or servo.name in waiting]
        urgent += [servo for servo in servos if servo.name == state.doubted]
        if urgent:
            chosen[bus] = urgent[-1].id  # wheels come last on a bus, and may need stopping
        elif routine and servos:
            turn = servos[state.ticks // _AUDIT_EVERY % len(servos)]
            chosen[bus], turn.audit_retries = turn.id, _AUDIT_RETRIES
        elif again := unanswered.get(bus):
            chosen[bus], again.audit_retries = again.id, again.audit_retries - 1
    return chosen
