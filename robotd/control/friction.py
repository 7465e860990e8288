"""A gearbox's friction: what it costs to turn a joint, what it holds for free, and how much this one has.

Torques are what a duty would give by the motor's law, which is the law of a joint that lifts its load.
"""

from firmware_limits.motor import Variant
from robotd.control.state import Friction, Servo

# The share of a load that reaches the motor when the load turns the joint. Held outside loads read
# 7.2 Nm for full duty, where the motor's law has 2.94 (github.com/Minko82/xlerobot-pro-data).
BACK_SHARE = 2.94 / 7.2
# At an arm's speeds, turning takes this share of the duty that the datasheet's free speed suggests, and
# dry friction 3.6% of full duty: both by the SO-101 runs in github.com/isaac-sim2real/sage.
TURNING_SHARE, _DRY_NM = 0.76, 0.106
_SEVEN_VOLT_DRY_NM = 0.037  # by the fit in github.com/Rhoban/bam
_MOST_SCALE = 3.5  # of those. Beyond it, a joint is taken to be held back (a choice)
_GUESS_S = 0.05  # the published figure counts for as much as this long a measurement
_MEMORY_S = 4.0
# An idle servo settles at 35 to 39 C, and one that holds with 10% duty at 43 C (xlerobot-pro-data).
_WARM_C, _COOL_DUTY = 45, 100
_GIVEN_TICKS = 2
DISTURBED_TICKS = 16  # more than the gears' play


def published_nm(variant: Variant) -> float:
    return _SEVEN_VOLT_DRY_NM if variant.max_voltage_v < 9 else _DRY_NM


def most_scale(friction: Friction) -> float:
    """As much as it could be. That comes down to what is measured within a limb's first move."""
    doubt = (_GUESS_S / (_GUESS_S + friction.measured_s)) ** 2
    return friction.scale + doubt * (_MOST_SCALE - friction.scale)


def measure(friction: Friction, servo: Servo, load_nm: float, dt_s: float) -> None:
    """From a joint that turns steadily and freely. `load_nm` is what it carries, toward a greater tick."""
    way = 1 if servo.speed > 0 else -1
    variant, volts = servo.variant, servo.voltage_v
    spare = signed_duty(servo) - TURNING_SHARE * variant.duty_for_speed(servo.speed, volts)
    carrying_nm = load_nm if load_nm * way > 0 else BACK_SHARE * load_nm
    scale = way * (spare / variant.duty_for_torque(1.0, volts) - carrying_nm) / published_nm(variant)
    friction.measured_s = min(_MEMORY_S, friction.measured_s + dt_s)
    scale = friction.scale + (scale - friction.scale) * dt_s / (_GUESS_S + friction.measured_s)
    friction.scale = max(0.0, min(_MOST_SCALE, scale))


def signed_duty(servo: Servo) -> int:
    """A position loop pushes toward its target, which gives the duty a sign whatever its sign bit means."""
    seen = servo.feedback
    assert seen is not None
    target = seen.target if -100 < seen.target - servo.goal < 100 else servo.goal
    return seen.load if target >= servo.position else -seen.load


def gain(servo: Servo, position_gain: int) -> float:
    """The duty for each tick of error: a quarter of the servo's P gain."""
    return servo.variant.position_gain(position_gain) / 4


def cooler_goal(servo: Servo) -> int:
    """For a joint at rest: if it is warm, a goal one tick nearer to it, so that its gears take the load.

    That ends as soon as the joint gives. Unlike a lower effort, a shorter lead still catches a slip.
    """
    seen, rested_at = servo.feedback, servo.rested_at
    if servo.temperature_c < _WARM_C or seen is None or rested_at is None:
        return servo.goal
    if seen.load <= _COOL_DUTY * servo.variant.duty_share or abs(servo.position - rested_at) >= _GIVEN_TICKS:
        return servo.goal
    return servo.goal + (servo.position > servo.goal) - (servo.position < servo.goal)
