"""Following streamed targets: a smooth velocity from input that comes in steps, late or not at all."""

import math
from collections.abc import Sequence

from robotd.body.vectors import Joints, furthest, moved, scaled, toward
from robotd.control import brisk
from robotd.control.context import Context, end
from robotd.control.state import Job, Track
from robotd.envelope.messages import LAPSED, LINGER_S, STREAM_LIFETIME_S
from robotd.envelope.robot import Robot

_LONGEST_SPAN_S = 0.1
_LANDING_S = 0.03  # the time constant of the last of an approach
_LANDING_SHARE = 0.8  # of the acceleration; the rest is for steering meanwhile


def begin(ctx: Context, job: Job, at: Joints, brisk_radps2: float = 0.0) -> None:
    """The limb stays where it is until a target comes."""
    now_s = ctx.state.now_s
    job.track = Track(at, at, at, at, (0.0,) * len(at), now_s, now_s, brisk_radps2=brisk_radps2)


def retarget(track: Track, given: Sequence[float | None], now_s: float, until_s: float) -> None:
    """A joint that is left out keeps its last target."""
    if now_s < track.until_s:
        track.span_s += 0.3 * (min(now_s - track.heard_s, _LONGEST_SPAN_S) - track.span_s)
    else:
        track.target = track.aim = track.setpoint = track.position
        track.trend = None
    target = tuple([old if new is None else new for old, new in zip(track.target, given, strict=True)])
    if track.brisk_radps2:
        track.trend = brisk.trend(track, target, now_s, until_s)
    track.target = target
    track.heard_s, track.until_s = now_s, min(until_s, now_s + STREAM_LIFETIME_S)
    track.glide_s = track.span_s


def is_live(ctx: Context, job: Job, track: Track) -> bool:
    """Whether there is a target to follow. Ends a stream that has long had none."""
    now_s = ctx.state.now_s
    if now_s >= track.until_s + LINGER_S:
        end(job, "timeout", LAPSED, "No further target came, so the limb came to rest.")
    return now_s < track.until_s and not job.ending


def acceleration(robot: Robot, track: Track) -> float:
    """In rad/s². Unless it is brisk, as hard as a planned motion brakes."""
    return track.brisk_radps2 or 2 * robot.joint_speed_radps / robot.ramp_s


def wanted(ctx: Context, track: Track, ranges: Sequence[tuple[float, float]], top_radps: float) -> Joints:
    """Advance the setpoint by a tick. Gives the velocity that lands on it, or for a brisk limb leads it."""
    dt_s, rate = ctx.robot.period_s, _LANDING_SHARE * acceleration(ctx.robot, track)
    track.setpoint = toward(track.setpoint, track.aim, dt_s / max(dt_s, track.glide_s))
    track.glide_s -= dt_s
    if track.brisk_radps2:
        return brisk.wanted(ctx, track, ranges, top_radps)
    far = furthest(track.setpoint, track.position)
    if far < 1e-9:
        return scaled(track.velocity, 0.0)
    soft = rate * _LANDING_S
    speed = far / dt_s if far < rate * dt_s**2 / 4 else math.sqrt(soft * soft + 2 * rate * far) - soft
    per_s = min(speed, top_radps) / far
    return tuple([(b - a) * per_s for a, b in zip(track.position, track.setpoint, strict=True)])


def accelerated(robot: Robot, track: Track, wanted: Joints | None) -> Joints:
    """One tick nearer to `wanted`. With None it brakes, along a straight line."""
    velocity, wanted = track.velocity, wanted or (0.0,) * len(track.velocity)
    step = acceleration(robot, track) * robot.period_s
    return toward(velocity, wanted, step / max(step, furthest(velocity, wanted)))


def rest(robot: Robot, track: Track, at: Joints, velocity: Joints) -> Joints:
    """Exactly where one tick at this velocity, and braking from then on, would end."""
    speed, step = max(map(abs, velocity)), acceleration(robot, track) * robot.period_s
    if not speed:
        return at
    ticks = speed // step
    return moved(at, velocity, robot.period_s * (ticks + 1) * (1 - step * ticks / (2 * speed)))
