"""What the floor costs the wheels, and whether something else is holding them back.

Gears, tyres and a carpet can take from 4 to 30 N, which is more than an arm may be pushed with. So the
cost is learned. Where the wheels meet more than that, they try 3 mm the other way: an obstacle
is on one side only, and the floor is on both.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from firmware_limits.motor import FULL_DUTY
from robotd.control.context import Context
from robotd.control.state import Doubt, Servo

# For each wheel. The first is what the simulator's hard floor takes, gears included; the others are guesses.
_HARD_FLOOR_N, _LEAST_N, _MOST_N = 3.0, 1.0, 15.0
_ROTOR_KG_M2 = 0.0185  # as the duty feels it; fitted to a real arm's logs, like the next
_BACK_EMF, _DRAG = 0.714, 0.25  # the duty that speed uses, for its share of the free speed and that squared
_PACE_S = 0.15  # over which a wheel's speed is smoothed
_ROLLING_TICKS = 150  # tick/s; the reading counts in fifties
_BLOCKED_S, _STRUCK_S = 0.25, 0.015  # from rest, and at speed, when the gears lock in the cart's momentum
_STRUCK_TICKS, _STRUCK_SHARE = 50, 0.08  # of its speed, lost while it strains
_SUDDEN_S, _SWING_S = 0.06, 0.3
_SLIP_N, _SLIP_S = 6.0, 0.5  # pushing this much harder for this long, with wheels turning, is no rolling
_TRY_S, _ROLLED_TICKS = 0.75, 35  # how long the other way is tried, and how far is more than a rebound
_MARGIN_N, _STEP_N = 1.5, 4.0  # the other way gets this much less, and a dearer floor at least this much more


class _Turning(NamedTuple):
    """A wheel that is told to turn. Speeds are in tick/s, and positive that way."""

    wheel: Servo
    told: int
    speed: float
    pace: float  # its speed, smoothed


def rolling_n(ctx: Context) -> float:
    return ctx.state.base.rolling_n or _HARD_FLOOR_N * len(ctx.robot.wheels)


def moved_kg(ctx: Context) -> float:
    """The robot and its wheels' rotors, as felt at the rims."""
    body = ctx.robot.body.base
    assert body is not None
    return body.mass_kg + len(body.motors) * _ROTOR_KG_M2 / body.wheel_radius_m**2


def spare_n(ctx: Context, wheel: Servo | None = None) -> float:
    """The filter allows for speed in proportion, which leaves a turning wheel this much more to push with."""
    wheels = ctx.servos(ctx.robot.wheels)
    wheel = wheel or max(wheels, key=lambda wheel: abs(wheel.speed))
    allowed = wheel.variant.duty_for_speed(abs(wheel.speed), wheel.voltage_v)
    return len(wheels) * _newtons(ctx, wheel, allowed - _running_duty(wheel))


def _running_duty(wheel: Servo) -> float:
    duty = wheel.variant.duty_for_speed(abs(wheel.speed), wheel.voltage_v)
    return duty * (_BACK_EMF + _DRAG * duty / FULL_DUTY)


def _newtons(ctx: Context, wheel: Servo, duty: float) -> float:
    assert ctx.robot.body.base is not None
    return duty / wheel.variant.duty_for_torque(ctx.robot.body.base.wheel_radius_m, wheel.voltage_v)


def watch(ctx: Context, wheels: Sequence[Servo], limit_n: float, arm_out: bool) -> Doubt | None:
    """Call it on each tick that the base drives, with the force that the wheels may use."""
    base, now_s = ctx.state.base, ctx.state.now_s
    if now_s - base.watched_s > 0.05:  # it sets off, or the computer paused and led wheels stopped
        base.paces, base.push_n = [float(wheel.speed) for wheel in wheels], rolling_n(ctx)
        base.blocked_s, base.slipping_s, base.lately = -_PACE_S, 0.0, [0.0] * ctx.robot.config.rate_hz
    base.watched_s, turning = now_s, []
    for index, wheel in enumerate(wheels):
        if told := wheel.goal_speed:
            way = math.copysign(1, told)
            turning.append(_Turning(wheel, abs(told), way * wheel.speed, way * base.paces[index]))
        base.paces[index] += (wheel.speed - base.paces[index]) * ctx.robot.period_s / _PACE_S
    return _held_back(ctx, turning, limit_n, arm_out) or _slipping(ctx, turning)


def _held_back(ctx: Context, turning: list[_Turning], limit_n: float, arm_out: bool) -> Doubt | None:
    base, dt_s = ctx.state.base, ctx.robot.period_s
    straining = [it for it in turning if it.wheel.feedback and it.wheel.feedback.load >= it.wheel.effort - 10]
    stuck = [it for it in straining if it.speed <= it.told / 2 and it.speed <= it.pace + 20]
    if struck := _is_struck(ctx, turning, _STRUCK_SHARE if arm_out else 0.25) and bool(straining):
        base.blocked_s = max(0.0, base.blocked_s) + dt_s * _BLOCKED_S / _STRUCK_S
        stuck, limit_n = straining, max(limit_n, rolling_n(ctx) + _STEP_N)
    elif stuck:
        base.blocked_s += dt_s
    else:
        base.blocked_s = min(max(0.0, base.blocked_s - dt_s), base.blocked_s + dt_s)
    if not stuck or base.blocked_s <= _BLOCKED_S:
        return None
    slowest = min(stuck, key=lambda it: it.speed / it.told).wheel
    if arm_out and not struck:  # the limit dips whenever another wheel rocks, and the trial must not
        limit_n += spare_n(ctx) - spare_n(ctx, slowest)
    more_n = max(_STEP_N, limit_n - rolling_n(ctx) - _MARGIN_N)
    # With less than the floor is known to cost, the other way would fail too, and a wall pass for a carpet.
    trial_n = max(limit_n - _MARGIN_N, min(limit_n, (limit_n + rolling_n(ctx)) / 2))
    doubt = _doubt(ctx, slowest.name, trial_n, rolling_n(ctx) + more_n, struck)
    doubt.crept = max([it.speed for it in stuck])
    return doubt


def _is_struck(ctx: Context, turning: list[_Turning], share: float) -> bool:
    """Wheels that are short of force trade speed with each other, and a cart rocks on its gears' play.

    So this goes by their sum, and by the least that it has been in a whole swing.
    """
    lately, rate_hz = ctx.state.base.lately, ctx.robot.config.rate_hz
    speed, told = sum([it.speed for it in turning]), sum([it.told for it in turning])
    lately.append(0.0 if speed > 1.3 * told else speed)  # hard braking sets it rocking
    del lately[: -round(_SWING_S * rate_hz)]
    least = min([told, *lately[: -round(_SUDDEN_S * rate_hz)]])
    lost = least - speed > max(_STRUCK_TICKS * len(turning), least * share)
    return lost and least >= _ROLLING_TICKS * len(turning) and not ctx.state.base.wary_m


def _slipping(ctx: Context, turning: list[_Turning]) -> Doubt | None:
    """Short of that, what the wheels push with is the floor's cost."""
    base, dt_s, body, count = ctx.state.base, ctx.robot.period_s, ctx.robot.body.base, len(ctx.robot.wheels)
    assert body is not None
    kg_per_tick, pushes_n = moved_kg(ctx) * body.wheel_radius_m * math.tau / 4096, []
    for wheel, told, speed, pace in turning:
        if told >= _ROLLING_TICKS and wheel.feedback:
            if not (_ROLLING_TICKS <= speed <= told + 100 and speed > pace - 150):
                return None
            each_n = _newtons(ctx, wheel, wheel.feedback.load - _running_duty(wheel))
            pushes_n.append(each_n * count - kg_per_tick * (speed - pace) / _PACE_S)
    if not pushes_n:
        return None
    base.push_n += (sum(pushes_n) / len(pushes_n) - base.push_n) * dt_s / 0.2
    if (excess_n := base.push_n - rolling_n(ctx)) <= _SLIP_N:
        # What the floor costs is learned quickly when it is less, and slowly when it is more.
        learned_n = rolling_n(ctx) + excess_n * dt_s / (0.5 if excess_n < 0 else 1.5)
        base.rolling_n = min(max(learned_n, _LEAST_N * count), _MOST_N * count)
        base.slipping_s = max(0.0, base.slipping_s - dt_s)
    elif (slipping_s := base.slipping_s + dt_s) > _SLIP_S:
        return _doubt(ctx, None, base.push_n - excess_n / 2, base.push_n)
    else:
        base.slipping_s = slipping_s
    return None


def _doubt(ctx: Context, held: str | None, trial_n: float, floor_n: float, struck: bool = False) -> Doubt:
    positions = [wheel.position for wheel in ctx.servos(ctx.robot.wheels)]
    return Doubt(held, ctx.state.base.wheels, trial_n, floor_n, positions, struck=struck)


def is_obstacle(ctx: Context, wheels: Sequence[Servo], doubt: Doubt) -> bool | None:
    """Call it on each tick that the other way is tried. None until it can tell."""
    running_on = creeping = False
    for index, (wheel, along) in enumerate(zip(wheels, doubt.along, strict=True)):
        way = math.copysign(1, along)
        gone = way * ((wheel.position - doubt.furthest[index] + 2048) % 4096 - 2048)
        if along and gone <= -_ROLLED_TICKS:
            return True
        if gone > 0:
            doubt.furthest[index] = wheel.position
            running_on |= wheel.speed * along > 0
        elif along and doubt.crept is not None:
            # With less force, no floor lets it creep back as fast as it crept on.
            creeping |= -way * wheel.speed >= max(doubt.crept, 1)
    doubt.age_s += ctx.robot.period_s * (0.25 if running_on or creeping else 1)
    if doubt.age_s < _TRY_S:
        return None
    if doubt.held and doubt.trial_n + _MARGIN_N >= ctx.robot.floors.max_base_force_n:
        ctx.state.base.rolling_n = None  # it is held both ways, with all the force that there is
        return True
    ctx.state.base.rolling_n = doubt.floor_n
    return False
