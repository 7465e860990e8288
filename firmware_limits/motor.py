"""The STS3215 as a DC motor: torque = stall torque x (duty - speed / free speed).

Both figures scale with the supply. Every force in robotd is estimated from this, never measured.
Duty and effort are in the servo's unit, tenths of a percent.
"""

from dataclasses import dataclass
from typing import NamedTuple

FULL_DUTY = 1000


@dataclass(frozen=True, slots=True)
class Variant:
    name: str
    min_voltage_v: float
    max_voltage_v: float
    stall_nm_per_v: float
    free_ticks_per_s_per_v: float

    def duty_for_torque(self, torque_nm: float, voltage_v: float) -> float:
        return FULL_DUTY * torque_nm / (self.stall_nm_per_v * voltage_v)

    def duty_for_speed(self, ticks_per_s: float, voltage_v: float) -> float:
        """The duty that turning at this speed uses up before any torque is made."""
        return FULL_DUTY * ticks_per_s / (self.free_ticks_per_s_per_v * voltage_v)


# Datasheet: 30 kg.cm and 45 rpm at 12 V; 9 to 12.6 V, with room for the servo's coarse voltmeter.
TWELVE_VOLT = Variant("12 V", 9.0, 13.0, 2.94 / 12, 3070 / 12)
# Datasheet: 19.5 kg.cm at 7.4 V and 42 rpm at 6 V. Kits run it from 5 V up to a full two-cell pack.
SEVEN_VOLT = Variant("7.4 V", 4.5, 8.4, 1.91 / 7.4, 2867 / 6)


class Wheelbase(NamedTuple):
    """The base's forward, sideways (m/s) and turning (rad/s) speed per tick/s of each wheel."""

    radius_m: float
    twist_per_wheel: tuple[tuple[float, float, float], ...]


def variant_of(max_voltage_register: int) -> Variant:
    """Both variants report model 777; only the 12 V one tolerates a full three-cell pack."""
    return TWELVE_VOLT if max_voltage_register >= 126 else SEVEN_VOLT
