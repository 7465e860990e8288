"""What the rig needs from whatever moves the shafts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

Ranges = Sequence[Sequence[float]]  # [[x low, x high], [y low, y high], [z low, z high]] in metres


@dataclass(frozen=True)
class Box:
    """Fixed in the floor frame. One that is not solid is only drawn."""

    name: str
    box_m: Ranges
    solid: bool = True


class Plant(Protocol):
    """Joints are named by motor; angles are the URDF's."""

    max_slice_s: float

    def step(self, dt_s: float) -> None: ...

    def truth(self) -> dict[str, Any]:
        """The `base`, `arms` and `cup` parts of `Rig.truth`."""

    def block(self, motor: str, blocked: bool) -> None: ...

    def set_stops(self, motor: str, stops_rad: tuple[float, float] | None) -> None: ...

    def set_torque(self, motor: str, torque_nm: float) -> None: ...

    def set_angle(self, motor: str, angle_rad: float) -> None: ...

    def lift_wheel(self, motor: str, lifted: bool) -> None: ...
