"""How fast and how hard a motion may go inside its grant, for control and the planner alike."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from firmware_limits import jaws
from robotd.body.kinematics import tip
from robotd.envelope.grant import BRISKEST_DPS, GENTLE_DPS, ArmGrant
from robotd.envelope.robot import Robot

SPEED_SHARE = 0.9  # of the granted speed; the rest is for the servos catching up
RECOVERY_SPEED_MPS = 0.05  # outside the envelope
RECOVERY_RATE = 0.4
RECOVERY_SPEED_RADPS = math.radians(20)  # of the head
_STICKS_OUT_M = 0.16  # a gripper further than this from its mount may be beyond the cart's edge
LEAST_FORCE_N = 2.5  # anything less is lost in the gearboxes' friction
_BRISK_SHARE = BRISKEST_DPS / 240  # of the floors; the rest is for the lead against weight and friction
# Inertia hides as much of a push as it takes itself, so a weaker grant gathers speed more gently.
_BRISKEST_FORCE_N = 15.0
_GENTLE_MPS, _MPS_PER_N = 0.25, 0.055  # fitted with `make force`


def planned_radps(robot: Robot, arm: ArmGrant | None) -> float:
    """A joint's top speed in a planned move, which no grant raises. The jaw of no arm has the usual one."""
    return min(robot.joint_speed_radps, math.radians(arm.max_joint_speed_dps if arm else GENTLE_DPS))


def streamed(robot: Robot, arm: ArmGrant | None) -> tuple[float, float]:
    """A streamed joint's top speed in rad/s, and its acceleration in rad/s² if it is brisk, or else 0."""
    if arm is None or arm.max_joint_speed_dps <= GENTLE_DPS:
        return planned_radps(robot, arm), 0.0
    floors = robot.floors
    dps = min(arm.max_joint_speed_dps, _BRISK_SHARE * floors.max_joint_speed_dps)
    share = min(_BRISK_SHARE, dps / floors.max_joint_speed_dps, arm.max_force_n / _BRISKEST_FORCE_N)
    usual = 2 * robot.joint_speed_radps / robot.ramp_s
    return math.radians(dps), max(usual, share * math.radians(floors.max_joint_accel_dps2))


def streamed_mps(arm: ArmGrant) -> float:
    """A streamed gripper's top speed. The gears keep some of a brisk arm's blow, so a weak one is slower."""
    most_mps = max(_GENTLE_MPS, _MPS_PER_N * arm.max_force_n)
    return SPEED_SHARE * min(
        arm.max_velocity_mps, most_mps if arm.max_joint_speed_dps > GENTLE_DPS else math.inf
    )


def unhurried(arm: ArmGrant) -> ArmGrant:
    """The same grant without the speeds that are meant for following a hand."""
    if arm.max_joint_speed_dps <= GENTLE_DPS:
        return arm
    return replace(
        arm, max_velocity_mps=min(arm.max_velocity_mps, _GENTLE_MPS), max_joint_speed_dps=GENTLE_DPS
    )


def closing_radps(gentle_radps: float, granted_radps: float, grip_n: float) -> float:
    """What `jaw_share` is a share of, for a jaw that closes. Fitted with `make force`."""
    share = max(0.0, min(1.0, (grip_n - 5) / 17))
    return min(granted_radps, gentle_radps + share * (granted_radps - gentle_radps))


def jaw_share(travel: tuple[int, int], grip_n: float | None) -> float:
    """The share of a joint's speed at which a jaw turns: freely, or closing to grip with this force.

    The gears keep the force with which it strikes, so a gentle grasp is slow. Fitted with `make force`.
    """
    return (1.0 if grip_n is None else max(0.3, min(0.7, 0.07 * grip_n))) / jaws.gearing(travel)


def carried_push_n(arms: Sequence[tuple[Sequence[float], float]]) -> float:
    """The push that wheels may add, given each arm's joints and granted force. Infinite with all folded.

    An arm cannot feel a push along itself, so while one sticks out the wheels must not give one.
    """
    least_n = math.inf
    for q, max_force_n in arms:
        if max_force_n < least_n:
            x, y, _ = tip(q)
            least_n = max_force_n if x * x + y * y > _STICKS_OUT_M**2 else least_n
    return max(LEAST_FORCE_N, 0.85 * least_n)


def carrying_share(push_n: float) -> float:
    """The share of top speed at which a cart that runs an arm into something rocks on it only briefly.

    Fitted on the simulator with `make force`.
    """
    return 1.0 if push_n == math.inf else min(0.7, 0.055 + 0.023 * push_n)
