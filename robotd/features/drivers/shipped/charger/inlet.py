"""The line along which a plug goes in, in its arm's frame."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_PAN_AXIS_X_M = 0.0388  # from the SO-101's URDF: with five joints, the fingers can only point away from it
# Choices. A push that is `reached` ends within 3 mm, and a funnel may move the plug aside by 10.
_SHORT_M, _ASIDE_M, _TILTED_DEG = 0.005, 0.015, 10.0


@dataclass(frozen=True)
class Inlet:
    """The gripper's pose with the plug fully in, in metres and degrees."""

    x: float
    y: float
    z: float
    pitch: float
    roll: float
    standoff_m: float

    @property
    def yaw_rad(self) -> float:
        return math.atan2(self.y, self.x - _PAN_AXIS_X_M)

    def point(self, back_m: float) -> dict[str, float]:
        at = zip("xyz", (self.x, self.y, self.z), self._inward(), strict=True)
        return {name: round(axis - back_m * way, 4) + 0.0 for name, axis, way in at}

    def offsets_m(self, pose: Mapping[str, Any]) -> tuple[float, float]:
        """How far a gripper is short of the seat, and how far beside the line."""
        to_go = (self.x - pose["x"], self.y - pose["y"], self.z - pose["z"])
        short_m = sum(axis * way for axis, way in zip(to_go, self._inward(), strict=True))
        return short_m, math.dist(to_go, [short_m * way for way in self._inward()])

    def is_lined_up(self, pose: Mapping[str, Any]) -> bool:
        """Whether the way to the seat, and the way back from it, are both along the line."""
        short_m, aside_m = self.offsets_m(pose)
        straight = aside_m <= _ASIDE_M and abs(pose["pitch"] - self.pitch) <= _TILTED_DEG
        return bool(straight and -_ASIDE_M <= short_m <= self.standoff_m - _SHORT_M)

    def is_seated(self, pose: Mapping[str, Any]) -> bool:
        return self.is_lined_up(pose) and self.offsets_m(pose)[0] <= _SHORT_M

    def _inward(self) -> tuple[float, float, float]:
        pitch, yaw = math.radians(self.pitch), self.yaw_rad
        return math.cos(pitch) * math.cos(yaw), math.cos(pitch) * math.sin(yaw), -math.sin(pitch)
