"""What control and set-up both tell an owner about a servo that does not suit its place."""

from firmware_limits import registers
from firmware_limits.floors import Floors
from firmware_limits.motor import MODELS, STS3215_VARIANTS, STS3250, variant_of
from firmware_limits.profile import ACCELERATION_CAP

KNOWN_MODELS = " and ".join(f"the {name} ({number})" for number, name in MODELS.items())


def variant_advice(floors: Floors, settings: bytes | None, stated: str | None, volts: float) -> str:
    """For a supply that is out of range: a sentence to add, if the servo may be mistaken for another."""
    if settings is None:
        return ""
    variant, limit_v = variant_of(settings, stated), settings[registers.MAX_VOLTAGE] / 10
    if stated and limit_v < variant.min_voltage_v:
        return (
            f" Its own voltage limit (register 14) is {limit_v:.1f} V, so it may not be a {variant.name} "
            "servo. Read its label, and correct `servo_variant` in the config."
        )
    if min(limit_v, variant.max_voltage_v) < floors.min_voltage_v:
        return " No supply suits both it and the config's `battery` or `floors.min_voltage_v`. Correct that."
    if limit_v < volts <= variant.max_voltage_v:
        return (
            f" Its own voltage limit (register 14) is set to {limit_v:.1f} V. Stay under that, or raise it "
            f"to {variant.max_voltage_v:.1f} V with Feetech's FD tool."
        )
    if stated or variant is STS3250:
        return ""
    for key, other in STS3215_VARIANTS.items():
        if other is not variant and other.min_voltage_v <= volts <= other.max_voltage_v:
            return (
                f" That variant is only a guess. If its label says {other.name}, "
                f'put `servo_variant = "{key}"` in the config.'
            )
    return ""


def weak_brake(wheel: str, acceleration: int) -> str:
    return (
        f"{wheel} cannot brake as planned, so the base will not drive: its firmware keeps the acceleration "
        f"cap (register {ACCELERATION_CAP.address}) at {acceleration}, and did not take "
        f"{ACCELERATION_CAP.value}. Update its firmware with Feetech's FD tool, or exchange it with a servo "
        "of an arm, where the cap does no harm."
    )
