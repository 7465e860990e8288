"""A servo as a DC motor: torque = stall torque x (duty - speed / free speed).

Both figures scale with the supply. Every force in robotd is estimated from this, never measured.
Duty and effort are in the servo's unit, tenths of a percent.
"""

from dataclasses import dataclass
from typing import NamedTuple

from firmware_limits.registers import MAX_VOLTAGE, MODEL, word_at

FULL_DUTY = 1000
MODELS = {777: "STS3215", 2825: "STS3250"}  # by register 3


@dataclass(frozen=True, slots=True)
class Variant:
    name: str
    min_voltage_v: float
    max_voltage_v: float
    stall_nm_per_v: float
    free_ticks_per_s_per_v: float
    duty_share: float = 1.0  # of an STS3215's duty, which gives this servo the same torque

    def position_gain(self, gain: int) -> int:
        """The gain that makes it as stiff as an STS3215 with this one. Any stiffer, it trembles."""
        return round(gain * self.duty_share)

    def duty_for_torque(self, torque_nm: float, voltage_v: float) -> float:
        return FULL_DUTY * torque_nm / (self.stall_nm_per_v * voltage_v)

    def duty_for_speed(self, ticks_per_s: float, voltage_v: float) -> float:
        """The duty that turning at this speed uses up before any torque is made."""
        return FULL_DUTY * ticks_per_s / (self.free_ticks_per_s_per_v * voltage_v)


# Datasheet: 30 kg.cm and 45 rpm at 12 V; 9 to 12.6 V, with room for the servo's coarse voltmeter.
TWELVE_VOLT = Variant("12 V", 9.0, 13.0, 2.94 / 12, 3070 / 12)
# Datasheet: 19.5 kg.cm at 7.4 V and 42 rpm at 6 V. Kits run it from 5 V up to a full two-cell pack.
SEVEN_VOLT = Variant("7.4 V", 4.5, 8.4, 1.91 / 7.4, 2867 / 6)
# Datasheet: 50 kg.cm, 4.2 A and 75 rpm at 12 V; 6 to 12.6 V.
STS3250 = Variant("STS3250", 6.0, 13.0, 4.9 / 12, 5133 / 12, duty_share=0.6)
STS3215_VARIANTS = {"12V": TWELVE_VOLT, "7.4V": SEVEN_VOLT}  # as the config names them


class Wheelbase(NamedTuple):
    """The base's forward, sideways (m/s) and turning (rad/s) speed per tick/s of each wheel."""

    radius_m: float
    twist_per_wheel: tuple[tuple[float, float, float], ...]


def variant_of(settings: bytes, stated: str | None = None) -> Variant:
    """Both STS3215s report one model, so only their owner can tell them apart.

    Unless `stated`, it is guessed from the servo's own voltage limit, which any program can change.
    """
    if MODELS.get(word_at(settings, MODEL)) == STS3250.name:
        return STS3250
    if stated:
        return STS3215_VARIANTS[stated]
    return TWELVE_VOLT if settings[MAX_VOLTAGE] >= 126 else SEVEN_VOLT
