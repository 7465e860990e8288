"""The one filter of a servo's heat, supply and status bits. Nothing else judges those readings.

A servo reports single unfiltered samples, with a good checksum. Owners find about 1% of temperatures
to be false highs of up to 150 C, and a moving servo reads a steady 7.4 V as anything from 6.7 to 17.8 V.
One failed read of the encoder sets a status bit, which the next read clears.

The errors are mostly upward. So a level rises only when every reading in its window is higher, and
falls as soon as half of them are lower. In between it stays exactly where it is.
"""

from dataclasses import dataclass
from typing import NamedTuple

from firmware_limits.registers import Feedback

# Readings until an overheat, a brown-out or a status bit is believed; an overvoltage takes twice as many.
# Eight hours of 16 servos at 100 Hz are 46 million readings. At 1%, those hold about 46 runs of three
# false ones, and a run of eight with a chance of 5e-9.
PROOF_READINGS = 8
READS_LOW_DV = 3  # than the supply, at rest (measured: chrisking1981/so101-bam-pendulum)
# Current and overload. The servo sets these only after 2 s, and our next goal could clear them.
_TIMED_FAULTS = 8 | 32
_SUPPLY_FAULT = 1

_Window = tuple[int, ...]


class Steady(NamedTuple):
    """What to believe. Until it is `known`, which takes `PROOF_READINGS`, heat and supply are 0."""

    known: bool = False
    voltage_v: float = 0.0
    temperature_c: int = 0
    faults: int = 0  # status bits


@dataclass(slots=True)
class NoiseFilter:
    steady: Steady = Steady()  # noqa: RUF009 (it is immutable)
    voltage_dv: int = -1  # the levels, as the servo reads them; no reading is -1
    temperature_c: int = -1
    voltages: _Window = ()  # the latest readings. Empty stands for a window full of the level
    temperatures: _Window = ()
    flagged_for: int = 0  # up by one for a reading with a status bit, and down by one for each without
    lasting: int = 0  # the status bits that are believed

    def take(self, seen: Feedback) -> Steady:
        dv, heat, status = seen.voltage_dv, seen.temperature_c, seen.status
        supply_varies = dv != self.voltage_dv or self.voltages
        heat_varies = heat != self.temperature_c or self.temperatures
        if not (supply_varies or heat_varies or status or self.flagged_for or self.steady.faults):
            return self.steady
        faults = self._faults(status)
        if supply_varies:
            self.voltage_dv, self.voltages = _follow(self.voltage_dv, self.voltages, dv, 2 * PROOF_READINGS)
            if faults & _SUPPLY_FAULT and self.voltages:  # the servo's own word is the rest of the proof
                self.voltage_dv = max(self.voltage_dv, min(self.voltages[-PROOF_READINGS:]))
        if heat_varies:
            self.temperature_c, self.temperatures = _follow(
                self.temperature_c, self.temperatures, heat, PROOF_READINGS
            )
        if self.temperature_c < 0:
            self.steady = Steady(faults=faults)
        else:
            self.steady = Steady(True, (self.voltage_dv + READS_LOW_DV) / 10, self.temperature_c, faults)
        return self.steady

    def _faults(self, status: int) -> int:
        """A bit that is set more often than not is believed in the end."""
        if passing := status & ~_TIMED_FAULTS:
            self.flagged_for = min(self.flagged_for + 1, PROOF_READINGS)
            if self.flagged_for == PROOF_READINGS:
                self.lasting = passing
        elif self.flagged_for > 1:
            self.flagged_for -= 1
        else:
            self.flagged_for = self.lasting = 0
        return self.lasting | status & _TIMED_FAULTS


def _follow(level: int, window: _Window, reading: int, size: int) -> tuple[int, _Window]:
    """The level and its window after one more reading."""
    if level < 0:
        window += (reading,)
        if len(window) < PROOF_READINGS:
            return level, window
        return sorted(window)[PROOF_READINGS // 2 - 1], ()
    window = (*(window[1:] or (level,) * (size - 1)), reading)
    ranked = sorted(window)
    lowest, middle = ranked[0], ranked[size // 2 - 1]
    level = lowest if level < lowest else middle if level > middle else level
    return level, () if lowest == ranked[-1] else window
