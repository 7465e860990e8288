"""The packs that feed the servos, and what their voltage says of the charge that is left."""

from itertools import pairwise
from typing import Literal, NamedTuple

Choice = Literal["3s-lithium", "2s-lithium", "lead-acid", "none"]
Level = Literal["ok", "low", "very_low", "empty"]

# Choices. A tenth of a pack is several minutes of work, and parking takes under one.
_LEVELS: tuple[tuple[float, Level], ...] = ((0, "empty"), (8, "very_low"), (20, "low"))
_EFFECTS = {
    "low": "is low, at {volts:.1f} V. Charge it soon.",
    "very_low": "is very low, at {volts:.1f} V, so new tasks are refused. Run `robotd park`, and charge it.",
    "empty": "is empty, at {volts:.1f} V, so only the operator can move the robot. Run `robotd park` now, "
    "switch off, and charge it.",
}


class Pack(NamedTuple):
    """`curve` has volts and percent at rest. Below `least_v` the pack is harmed, and the robot stops."""

    title: str
    least_v: float = 0.0
    curve: tuple[tuple[float, float], ...] = ()

    def percent(self, volts: float) -> float:
        for (low_v, low), (high_v, high) in pairwise(self.curve):
            if volts < high_v:
                return max(0.0, low + (high - low) * (volts - low_v) / (high_v - low_v))
        return 100.0

    def level(self, volts: float) -> Level:
        return next((level for percent, level in _LEVELS if self.percent(volts) <= percent), "ok")


def _lithium(title: str, cells: int) -> Pack:
    """A typical cell's curve. A real one is within about 10% of its charge."""
    cell = ((3.3, 0), (3.5, 8), (3.62, 20), (3.75, 45), (3.85, 60), (4.0, 80), (4.2, 100))
    return Pack(title, 3.0 * cells, tuple((volts * cells, percent) for volts, percent in cell))


PACKS: dict[Choice, Pack] = {
    "3s-lithium": _lithium("A lithium pack of three cells, sold as 11.1 V or 12 V", 3),
    "2s-lithium": _lithium("A lithium pack of two cells, sold as 7.4 V", 2),
    "lead-acid": Pack("A 12 V lead-acid battery", 10.5, ((11.3, 0), (11.66, 20), (12.1, 50), (12.7, 100))),
    "none": Pack("No pack: a mains supply, or a power station's regulated port"),
}


def pack_of(named: Choice | None, highest_v: float) -> Choice:
    """The config's, unless it has none or one that cannot give this much. Kits also run on 5 V and 6 V."""
    if highest_v > 8.7 and named in (None, "2s-lithium"):
        return "3s-lithium"
    return named or ("2s-lithium" if highest_v > 6.4 else "none")


def warning(level: Level, volts: float, named: Choice | None, pack: Choice) -> str | None:
    said = [] if level == "ok" else [f"The battery {_EFFECTS[level].format(volts=volts)}"]
    if named not in (None, pack):
        said.append(f'A "{named}" pack cannot give this supply. Correct `battery` in the config.')
    elif said and not named:
        said.append('If there is no battery, put `battery = "none"` in the config.')
    return " ".join(said) or None
