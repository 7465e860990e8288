"""The floors. A config may tighten them; a `Floors` looser than these defaults cannot be built."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from firmware_limits.motor import Variant
from firmware_limits.registers import MAX_VOLTAGE, MIN_VOLTAGE

TICKS_PER_DEGREE = 4096 / 360
JAW_LEVER_M = 0.079  # hinge to pad centre, from the SO-101 drawings
ARMING_SLACK_TICKS = 57  # a joint may take torque this far past its travel: 5 degrees (guess)
STRIKES = 3  # readings in a row before a wheel is believed to be held back

# A streamed goal never runs further than this ahead of the shaft. At the default gain these 15 degrees
# give 69% duty, about the effort floor, so a longer lead adds no force and only stores up a lunge.
MAX_LEAD_TICKS = 170
# A brisk joint may be led further by what it turns in this time: 65 ms buy the duty for its speed, and the
# servo's own ramp trails the goal by up to 50 ms. A joint that is blocked earns none of it.
RUNNING_LEAD_S = 0.11
# The floors of a joint's move, unless it is marked as brisk. Under half the free speed, and a guess.
GENTLE = {"max_joint_speed_dps": 120.0, "max_joint_accel_dps2": 1080.0}
# Nor does a wheel's speed stay further ahead of what it really does. Guess: 4 cm/s is enough to tell
# that it is held back, and is all that it can lurch by when it comes free.
MAX_WHEEL_LEAD_TICKS_PER_S = 500
# A led wheel's goal is never further ahead of it than this. With omniwheels the base goes 15% further.
MAX_RUN_ON_M = 0.05
# After a stop, a wheel must be down to half its speed by the first, and at rest by the second. In wheel
# mode the firmware's loop brings a cart to rest from top speed in about 0.5 s.
SLOWED_S, AT_REST_S = 0.3, 0.8
# Effort starts to fall this far below the heat floor, down to this share of what was asked. Guess.
DERATE_SPAN_C = 15.0
DERATE_LEAST = 0.25


@dataclass(frozen=True, slots=True)
class Floors:
    """Each default is the loosest value allowed: `max_` values may only fall, `min_` only rise."""

    # Hands that guide an SO-101 peak at 200 to 260 deg/s, and its free speed is 270 (datasheet).
    max_joint_speed_dps: float = 240.0
    # Such hands peak at 2,100, and the servo's steepest ramp is 2,232. It is written to each servo, which
    # would otherwise accelerate without limit.
    max_joint_accel_dps2: float = 2200.0
    # Stall current at this duty stays under the 2 A at which the servo drops its torque (datasheet).
    # It is an STS3215's duty; a stronger servo gets its `duty_share` of it. A brisk joint has it on top of
    # the duty that its turning uses up, which draws no current.
    max_effort_pct: float = 72.0
    # Estimated at the pads. A project rule, far below the force that injures a hand.
    max_grip_force_n: float = 25.0
    # 3000 tick/s on a 0.05 m wheel, the cap that XLeRobot's own driver uses.
    max_base_speed_mps: float = 0.23
    # Guess: a hand held out at 0.5 m then sweeps at 0.4 m/s.
    max_base_turn_radps: float = 0.8
    # Guess: a twelve-kilogram cart with arms at 0.8 m neither tips nor skids.
    max_base_accel_mps2: float = 0.4
    # A project rule; two 12 V wheel servos could give about 118 N.
    max_base_force_n: float = 40.0
    # The servo cuts its own output at 70 C (datasheet), which would drop the arm without warning.
    max_temperature_c: float = 65.0
    # The widest supply of any servo variant; `motor.Variant` narrows it for each servo.
    min_voltage_v: float = 4.5
    max_voltage_v: float = 13.0
    # Taken off both ends of each joint's calibrated range.
    min_joint_margin_deg: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value, floor = getattr(self, field.name), field.default
            assert isinstance(floor, float)
            least = GENTLE.get(field.name, floor) / 20
            low, high = (floor, 30.0) if field.name.startswith("min_") else (least, floor)
            if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
                raise ValueError(
                    f"floors.{field.name} is {value!r}; it must be a number from {low:g} to {high:g}. "
                    f"A config can tighten this floor ({floor:g}) but never loosen it."
                )
        if self.min_voltage_v >= self.max_voltage_v:
            raise ValueError(
                f"floors.min_voltage_v ({self.min_voltage_v:g}) is not below floors.max_voltage_v "
                f"({self.max_voltage_v:g}), so no supply would do. Widen the range."
            )


def tightened(values: Mapping[str, float]) -> Floors:
    """The floors with an owner's tighter values. Raises ValueError for anything else."""
    known = [field.name for field in fields(Floors)]
    for key in values:
        if key not in known:
            raise ValueError(f"floors.{key} is not a floor. Use one of: {', '.join(known)}.")
    return Floors(**values)


def gentle(floors: Floors) -> Floors:
    return replace(floors, **{name: min(most, getattr(floors, name)) for name, most in GENTLE.items()})


def supply_range_v(floors: Floors, variant: Variant, settings: bytes) -> tuple[float, float]:
    """Where the floors, the variant and the servo's own limits agree."""
    return (
        max(floors.min_voltage_v, variant.min_voltage_v, settings[MIN_VOLTAGE] / 10),
        min(floors.max_voltage_v, variant.max_voltage_v, settings[MAX_VOLTAGE] / 10),
    )


def derating(floors: Floors, temperature_c: float) -> float:
    """The share of its working effort that a servo this warm may use."""
    share = (floors.max_temperature_c - temperature_c) / DERATE_SPAN_C
    return 1.0 if share > 1 else max(DERATE_LEAST, share)
