"""Where the base stands, from the wheels' encoders alone, and how wrong that may be."""

import math

from msgspec.structs import replace

from robotd.body.wheels import DRIFT, TURN_DRIFT, VEER_RAD_PER_M, advance
from robotd.control.context import Context
from robotd.control.health import MUTE_S
from robotd.control.state import Servo
from robotd.envelope.messages import Pose

# An encoder counts within one turn. Nearer than this to half a turn, the direction is a guess.
AMBIGUOUS_TICKS = 1800
_DITHER_TICKS = 3  # a parked encoder flickers; waiting for more than this loses nothing


def _turning_unseen(ctx: Context, wheel: Servo) -> bool:
    """It was turning when last heard of, and may go round any number of times before it is again."""
    seen = wheel.feedback
    gone = wheel.bus in ctx.state.lost_buses or wheel.silent_s >= MUTE_S - 1e-9
    if seen is None:  # then by the control before this one, if the pose is inherited from a live one
        return gone and ctx.state.pose_slack_ticks >= AMBIGUOUS_TICKS and bool(ctx.state.pose.wheel_ticks)
    return gone and bool(seen.speed or seen.goal_speed or wheel.goal_speed)


def update(ctx: Context) -> None:
    state, drive = ctx.state, ctx.robot.drive
    wheels = ctx.servos(ctx.robot.wheels)
    if drive is None or not all([wheel.fresh for wheel in wheels]):
        if state.pose.known and any([_turning_unseen(ctx, wheel) for wheel in wheels]):
            state.pose = replace(state.pose, known=False)
        return
    pose, ticks = state.pose, tuple([wheel.position for wheel in wheels])
    last_s, state.odometry_at_s = state.odometry_at_s, state.now_s
    if ticks == pose.wheel_ticks and last_s == state.read_at_s and state.now_s - last_s < 0.1:
        return  # parked, and watched all the while
    # Changing a servo's mode may shift what its encoder reports.
    if len(pose.wheel_ticks) != len(ticks) or (state.enabling and state.enabling.step != "survey"):
        state.pose = replace(pose, wheel_ticks=ticks)
        return
    turned = [(now - then + 2048) % 4096 - 2048 for now, then in zip(ticks, pose.wheel_ticks, strict=True)]
    furthest = max(map(abs, turned))
    if last_s is None:
        unseen = furthest > state.pose_slack_ticks
    else:
        fastest = max([max(abs(wheel.speed), abs(wheel.goal_speed)) for wheel in wheels])
        unseen = max(furthest, fastest * (state.now_s - last_s)) > AMBIGUOUS_TICKS
    if unseen:
        state.pose = replace(pose, known=False, wheel_ticks=ticks)
    elif furthest > _DITHER_TICKS:
        dx, dy, turn = drive.to_twist(turned)
        driven_m = math.hypot(dx, dy)
        state.pose = Pose(
            *advance(pose.x, pose.y, pose.heading, dx, dy, turn),
            known=pose.known,
            uncertainty_m=pose.uncertainty_m + driven_m * (DRIFT + pose.uncertainty_rad),
            uncertainty_rad=pose.uncertainty_rad + driven_m * VEER_RAD_PER_M + abs(turn) * TURN_DRIFT,
            wheel_ticks=ticks,
        )
