"""Between one robot's actions, and XLeRobot's keys in either of LeRobot's unit modes."""

from collections.abc import Mapping
from typing import Any


class Units:
    """`keys` is the reply of `/keys`. Without `degrees`, joints run from -100 to 100 over their range.

    Grippers and velocities are the same in both modes.
    """

    def __init__(self, keys: Mapping[str, Any], degrees: bool) -> None:
        self._own: dict[str, str] = keys["own"]
        self._common = {own: key for key, own in self._own.items()}
        self._scales = {} if degrees else {key: end / 100 for key, end in keys["degrees_at_100"].items()}

    def to_robot(self, values: Mapping[str, float]) -> dict[str, float]:
        return {
            self._own.get(key, key): self._bounded(key, value) * self._scales.get(key, 1)
            for key, value in values.items()
        }

    def from_robot(self, values: Mapping[str, float]) -> dict[str, float]:
        """Keys may be the robot's own, or XLeRobot's."""
        common = {self._common.get(key, key): value for key, value in values.items()}
        return {key: self._bounded(key, value / self._scales.get(key, 1)) for key, value in common.items()}

    def _bounded(self, key: str, value: float) -> float:
        """NaN stays NaN, and is refused, where a bound would make it a position."""
        return min(max(value, -100.0), 100.0) if key in self._scales else value
