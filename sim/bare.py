"""A plant without MuJoCo: every servo turns a weightless lever, and the base rolls without slip."""

import math
from dataclasses import dataclass
from typing import Any

from sim import geometry
from sim.geometry import Pose
from sim.layouts import Layout
from sim.servo.gears import HALF_PLAY_RAD, STIFFNESS_NM_PER_RAD, Shaft
from sim.servo.sts3215 import Variation

_NO_STOPS = (-math.inf, math.inf)


@dataclass(slots=True)
class _Lever:
    shaft: Shaft
    stops_rad: tuple[float, float]
    torque_nm: float = 0.0
    blocked: bool = False
    lifted: bool = False


class BarePlant:
    max_slice_s = 0.01

    def __init__(self, layout: Layout, shafts: dict[str, Shaft], variation: Variation, pose: Pose) -> None:
        self._layout = layout
        self._joints = {j.name: _Lever(shafts[j.name], j.stops_rad or _NO_STOPS) for j in layout.joints}
        self._wheels = [(self._joints[wheel.name], wheel.forward) for wheel in layout.wheels]
        for shaft in shafts.values():
            shaft.inertia_kg_m2 *= variation.mass
        self._pose = pose
        self._velocity = (0.0, 0.0, 0.0)

    def step(self, dt_s: float) -> None:
        for joint in self._joints.values():
            shaft = joint.shaft
            twist = shaft.rotor_rad - shaft.angle_rad
            if joint.blocked or not (joint.torque_nm or abs(twist) > HALF_PLAY_RAD):
                shaft.speed_rad_s = 0.0
                continue
            flank = math.copysign(HALF_PLAY_RAD, joint.torque_nm or -twist)
            angle, speed = shaft.rotor_rad + flank + joint.torque_nm / STIFFNESS_NM_PER_RAD, shaft.rotor_rad_s
            low, high = joint.stops_rad
            if angle > high and angle > shaft.angle_rad:
                angle, speed = max(high, shaft.angle_rad), 0.0
            elif angle < low and angle < shaft.angle_rad:
                angle, speed = min(low, shaft.angle_rad), 0.0
            shaft.angle_rad, shaft.speed_rad_s = angle, speed
        if self._wheels:
            self._roll(dt_s)

    def _roll(self, dt_s: float) -> None:
        rims = [
            0.0 if wheel.lifted else wheel.shaft.speed_rad_s * forward * self._layout.wheel_radius_m
            for wheel, forward in self._wheels
        ]
        if len(rims) == 2:
            vx, omega = (rims[0] + rims[1]) / 2, (rims[1] - rims[0]) / self._layout.track_m
            vy = -omega * self._layout.axle_x_m or 0.0
        else:
            along = list(zip(rims, map(math.radians, geometry.OMNI_ROLLING_DEG), strict=True))
            vx = sum(rim * math.cos(angle) for rim, angle in along) * 2 / 3
            vy = sum(rim * math.sin(angle) for rim, angle in along) * 2 / 3
            omega = sum(rims) / (3 * geometry.OMNI_RADIUS_M)
        x, y, heading = self._pose
        x, y, _ = geometry.to_floor_frame((x, y, heading + omega * dt_s / 2), (vx * dt_s, vy * dt_s, 0.0))
        self._pose = (x, y, math.remainder(heading + omega * dt_s, math.tau))
        self._velocity = (vx, vy, omega)

    def truth(self) -> dict[str, Any]:
        arms = {}
        for arm in self._layout.arms:
            angles = [self._joints[arm.prefix + link.joint].shaft.angle_rad for link in geometry.ARM[:5]]
            x, y, z = geometry.to_arm_frame(angles)
            on_robot = geometry.to_robot_frame(arm.mount_m, arm.yaw_rad, (x, y, z))
            arms[arm.name] = {
                "gripper_m": [x, y, z],
                "gripper_floor_m": list(geometry.to_floor_frame(self._pose, on_robot)),
                "grip_force_n": 0.0,
                "holds_cup": False,
                "contact_n": 0.0,
                "self_contact_n": 0.0,
            }
        (x, y, heading), (vx, vy, omega) = self._pose, self._velocity
        base = {"x": x, "y": y, "heading": heading, "vx": vx, "vy": vy, "omega": omega}
        return {
            "base": base | {"speed_mps": math.hypot(vx, vy), "tilt_deg": 0.0, "contact_n": 0.0},
            "arms": arms,
            "cup": None,
        }

    def block(self, motor: str, blocked: bool) -> None:
        self._joints[motor].blocked = blocked

    def set_stops(self, motor: str, stops_rad: tuple[float, float] | None) -> None:
        self._joints[motor].stops_rad = stops_rad or _NO_STOPS

    def set_torque(self, motor: str, torque_nm: float) -> None:
        self._joints[motor].torque_nm = torque_nm

    def set_angle(self, motor: str, angle_rad: float) -> None:
        self._joints[motor].shaft.place(angle_rad)

    def lift_wheel(self, motor: str, lifted: bool) -> None:
        self._joints[motor].lifted = lifted
