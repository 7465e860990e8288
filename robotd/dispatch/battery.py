"""The battery's level, from the servos' own voltmeters, and the work that a low one refuses."""

import logging
from statistics import median

from msgspec import Struct

from robotd.body.battery import PACKS, Choice, Level, pack_of, warning
from robotd.common.errors import Refusal
from robotd.envelope.messages import Snapshot

_SAMPLE_S = 0.5
_SMOOTHING_S = 5.0  # longer than the sag of one hard move
_RECOVERY = 1.02  # a pack's voltage rises about this much when its load ends, with no charge gained (guess)

_log = logging.getLogger(__name__)


class Battery(Struct, frozen=True):
    """The servos' supply. `percent` is null until the config's `battery` names a pack.

    At `very_low` new tasks are refused, and at `empty` only the operator can move the robot.
    """

    voltage_v: float
    percent: int | None
    level: Level
    warning: str | None


class Gauge:
    """`reading` is None while no servo answers."""

    def __init__(self, named: Choice | None) -> None:
        self.reading: Battery | None = None
        self._named = named
        self._volts = self._highest_v = self._sampled_s = self._stale_until_s = 0.0

    def observe(self, snapshot: Snapshot) -> None:
        before, gap_s = self.reading, snapshot.time_s - self._sampled_s
        if before and gap_s < _SAMPLE_S:
            return
        self._sampled_s, volts = snapshot.time_s, _weakest_bus_v(snapshot)
        if volts is None:
            self.reading, self._highest_v = None, 0.0  # the pack may be being changed
            if self._volts:  # the noise filter will give the old one's voltage for a moment more
                self._stale_until_s = snapshot.time_s + _SAMPLE_S
            return
        if snapshot.time_s < self._stale_until_s:
            return
        if before:
            volts = self._volts + (volts - self._volts) * gap_s / (gap_s + _SMOOTHING_S)
        self._volts, self._highest_v = volts, max(self._highest_v, volts)
        pack = PACKS[kind := pack_of(self._named, self._highest_v)]
        level = pack.level(volts)
        if before and pack.level(volts / _RECOVERY) == before.level:
            level = before.level
        percent = round(pack.percent(volts)) if kind == self._named and pack.curve else None
        self.reading = Battery(round(volts, 1), percent, level, warning(level, volts, self._named, kind))
        if self.reading.warning and not (before and before.level == level):
            _log.warning("%s", self.reading.warning)

    def check_task(self) -> None:
        if self.reading and self.reading.level in ("very_low", "empty"):
            raise Refusal("battery.low", f"Nothing moved. {self.reading.warning}")

    def check_motion(self) -> None:
        if self.reading and self.reading.level == "empty":
            raise Refusal("battery.empty", str(self.reading.warning))


def _weakest_bus_v(snapshot: Snapshot) -> float | None:
    """Each bus may have a supply of its own."""
    buses: dict[str, list[float]] = {}
    for servo in snapshot.servos.values():
        if servo.voltage_v and servo.age_s is not None and servo.age_s < _SAMPLE_S:
            buses.setdefault(servo.bus, []).append(servo.voltage_v)
    return min(map(median, buses.values()), default=None)
