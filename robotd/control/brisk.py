"""Following a hand. A servo trails its goal, so a brisk stream heads for where its targets are going.

The arm still trails the reference, so every check of a gentle stream applies. At speed it trails further,
and less exactly. Figures are chosen on the simulator with `make bench-follow`, on seeds below 100.
"""

import math
from collections.abc import Sequence

from robotd.body.vectors import Joints, furthest, moved, scaled, toward
from robotd.control.context import Context
from robotd.control.force import TICKS_PER_RAD
from robotd.control.state import ArmState, Servo, Track, Trend
from robotd.envelope.bounds import Envelope, World, worsened
from robotd.envelope.messages import SLOWED, STREAM_LIFETIME_S

_AHEAD_S = 0.06  # of the 80 to 110 ms by which a servo trails. With more, it overshoots
_LONGEST_GUESS_S = 0.09  # for this long after it was sent, a target is taken to go on as it went
_SHORTEST_FRAME_S = 0.004
# A hand may slow down as hard as it has lately accelerated, and at least by the first plus its speed times
# the second. A joint is led to where that would leave it, and a little more, which the servo smooths away.
_CALM_RADPS2, _SLOWING_PER_S, _HASTE_S, _SPARE_RAD = 4.5, 3.8, 0.3, 0.005
# A reach slows down over about as far as it sped up. Less is counted on, and that is used up sooner.
_RUN_UP_SHARE, _RUN_OUT_SHARE = 0.6, 1.25
_HORIZON_S = 0.12
_LANDING_S, _LANDING_SHARE, _THERE_RAD = 0.012, 0.85, 2e-4
_SLACK_SHARE, _FADING_S = 0.7, 0.15  # of the way by which a joint should trail
# Of each joint with its motor, outstretched, by the motor's law. From the drawings, and the rotor's fit.
_INERTIA_KG_M2 = (0.04, 0.04, 0.028, 0.018, 0.016)
_SWING_S = 0.02  # smooths the steps in which a servo reports its speed
_GATHERING_S = 0.08
_CORNER_RAD = math.radians(6)  # an arm that trails by less strays no further than a gentle one


def trend(track: Track, target: Joints, now_s: float, until_s: float) -> Trend:
    """A joint is taken to move only as far as two frames in a row agree, so a jump or a tremor is not led."""
    was, still = track.trend, scaled(target, 0.0)
    if was is None:
        return Trend(still, still, still, still, until_s, until_s - now_s)
    span_s = max(_SHORTEST_FRAME_S, until_s - was.until_s)
    last, fading = scaled(moved(target, track.target, -1.0), 1 / span_s), math.exp(-span_s / _HASTE_S)
    agreed, haste, run_ups = [], [], []
    for new, old, hasty, run_up in zip(last, was.last, was.haste, was.run_up, strict=True):
        run_up += abs(new) * span_s * (_RUN_UP_SHARE if abs(new) > abs(old) else -_RUN_OUT_SHARE)
        run_ups.append(max(0.0, run_up) if new * old > 0 else 0.0)
        now = 2 * new - old if abs(new) < abs(old) else old
        agreed.append(now if new * old > 0 < now * new else 0.0)
        haste.append(max(abs(new - old) / span_s, fading * hasty))
    return Trend(
        last, tuple(agreed), tuple(haste), tuple(run_ups), until_s, max(was.lifetime_s, until_s - now_s)
    )


def horizon_s(track: Track) -> float:
    """A target that the limb cannot reach in this time is reported as too fast."""
    return _HORIZON_S if track.brisk_radps2 else STREAM_LIFETIME_S


def is_outrun(track: Track, top_radps: float) -> bool:
    """Whether the targets move faster than a joint may, though they are not yet far ahead."""
    return track.trend is not None and max(map(abs, track.trend.velocity)) > top_radps


def wanted(ctx: Context, track: Track, ranges: Sequence[tuple[float, float]], top_radps: float) -> Joints:
    """The velocity that keeps pace with where the aim will soon be. An aim at a bound is not passed.

    Each joint can always brake before the place at which its target would rest, were that to slow down now.
    """
    rate, moving = _LANDING_SHARE * track.brisk_radps2, track.trend
    assert moving is not None
    age_s = ctx.state.now_s - (moving.until_s - moving.lifetime_s)
    guessed_s, free = min(age_s, _LONGEST_GUESS_S), track.limit in (None, SLOWED)
    velocity = []
    for at, aim, speed, haste, run_up, (low, high) in zip(
        track.position, track.aim, moving.velocity, moving.haste, moving.run_up, ranges, strict=True
    ):
        if not speed or not free:
            velocity.append(_landing(aim - at, rate))
            continue
        way, room = (1.0, high - aim) if speed > 0 else (-1.0, aim - low)
        speed, gap = way * speed, way * (aim - at)
        coasting = speed * speed / (2 * max(_CALM_RADPS2 + _SLOWING_PER_S * speed, haste))
        most = max(0.0, min(room, max(coasting, run_up) + _SPARE_RAD))
        pacing = _landing(gap + speed * (_AHEAD_S + guessed_s), rate) + speed * (age_s < _LONGEST_GUESS_S)
        velocity.append(way * min(pacing, _landing(gap + most, rate)))
    return scaled(tuple(velocity), top_radps / max(top_radps, 1e-9, *map(abs, velocity)))


def _landing(far: float, rate: float) -> float:
    """The speed from which to come to rest this far on, softly at the last."""
    soft = rate * _LANDING_S
    return (
        math.copysign(math.sqrt(soft * soft + 2 * rate * abs(far)) - soft, far)
        if abs(far) > _THERE_RAD
        else 0.0
    )


def gathering_mps2(top_mps: float, now_mps: float) -> float:
    """The gripper's acceleration. That fades near its top speed, or the springy arm would pass it."""
    return max(0.0, top_mps - now_mps) / _GATHERING_S


def excuse(arm: ArmState, servos: Sequence[Servo], errors: list[float], dt_s: float) -> float:
    """Take from each error what speed explains, and note what inertia takes. Gives the worst error left.

    Inertia goes by what a joint really does, so one that is blocked has no such excuse.
    """
    fading, share = (0.0, 0.0) if arm.touched else (1 - dt_s / _FADING_S, _SLACK_SHARE)
    for joint, error in enumerate(errors):
        trail = abs(arm.recent[-1][joint] - arm.recent[0][joint])
        slack = arm.slack[joint] = max(share * trail, fading * arm.slack[joint])
        errors[joint] = error - slack if error > slack else error + slack if error < -slack else 0.0
        gained = servos[joint].speed - arm.speeds[joint]
        arm.speeds[joint] += gained * dt_s / (dt_s + _SWING_S)
        arm.swing_nm[joint] = _INERTIA_KG_M2[joint] * gained / TICKS_PER_RAD / (dt_s + _SWING_S)
    return max(map(abs, errors))


def end(arm: ArmState) -> None:
    arm.brisk, arm.slack, arm.speeds, arm.swing_nm = False, [0.0] * 5, [0.0] * 5, [0.0] * 5


def corner_cut(envelope: Envelope, name: str, arm: ArmState, ahead: Joints, world: World) -> str | None:
    """The bound that the arm would go further past on its short cut, from where it trails to `ahead`."""
    at, jaw = arm.recent[0], world.arms[name][5]
    if furthest(at, ahead) < _CORNER_RAD:
        return None
    found = envelope.arm_breaches(name, (*toward(at, ahead, 0.5), jaw), world, "corner")
    if not found:
        return None
    return worsened(found, envelope.arm_breaches(name, (*toward(at, arm.ahead, 0.5), jaw), world, "corner"))
