"""The MuJoCo plant: steps the world and measures what really happened in it."""

import math
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from sim.errors import SimError
from sim.geometry import Pose
from sim.layouts import Layout
from sim.plant import Box, Ranges
from sim.scene import Scene
from sim.servo.gears import Shaft
from sim.servo.sts3215 import Variation
from sim.world.depot import PILOT_M
from sim.world.model import TIMESTEP_S, build_mjcf
from sim.world.robot import ROLLER_FRICTION
from sim.world.turning import TURNING_RAD_S, step_turning

BLOCKING_NM = 100.0  # far beyond any servo
NO_GRIP = 1e-3  # the friction of a lifted wheel; MuJoCo's cones need it above zero
TOUCH_N = 0.01
_YAW_RATE = 5  # in the cart's free joint, which is the first


class World:
    max_slice_s = TIMESTEP_S

    def __init__(
        self,
        layout: Layout,
        shafts: dict[str, Shaft],
        variation: Variation,
        pose: Pose,
        boxes: Sequence[Box],
        floor_friction: float,
        scene: Scene,
    ) -> None:
        self.mjcf = build_mjcf(layout, variation, pose, boxes, floor_friction, scene)
        self.model = model = mujoco.MjModel.from_xml_string(self.mjcf)
        self.data = data = mujoco.MjData(model)
        self._layout, self._inlet_m = layout, scene.inlet_m
        self._shafts = [shafts[joint.name] for joint in layout.joints]
        self._qpos_at = np.array([model.joint(joint.name).qposadr[0] for joint in layout.joints])
        self._dof_at = np.array([model.joint(joint.name).dofadr[0] for joint in layout.joints])
        self._index = {joint.name: i for i, joint in enumerate(layout.joints)}
        self._friction_nm = model.dof_frictionloss.copy()
        self._floor_friction = self.nominal_floor_friction = floor_friction
        self._carpet_n = 0.0
        self._lifted: set[str] = set()
        self._parts = [arm.name for arm in layout.arms] + ["base"]
        self._peak_n = [0.0] * len(self._parts)
        self._dt_s = TIMESTEP_S
        # Each attribute look-up on MuJoCo's structures builds an array view, so keep the busy ones.
        self._qpos, self._qvel, self._ctrl, self._sensed = data.qpos, data.qvel, data.ctrl, data.sensordata
        self._cart, self._cup = model.body("cart").id, model.body("cup").id
        self._part_of_body = [self._find_part(body) for body in range(model.nbody)]
        self._body_of_geom: list[int] = model.geom_bodyid.tolist()
        self._solid_geoms = np.flatnonzero(
            [
                self._part_of_body[body] != "room" and model.geom_contype[geom] != 0
                for geom, body in enumerate(self._body_of_geom)
            ]
        )
        self._qpos[self._qpos_at] = [shaft.angle_rad for shaft in self._shafts]
        mujoco.mj_forward(model, data)

    def _find_part(self, body: int) -> str:
        while body:
            name: str = self.model.body(body).name
            if name.endswith(":base") or name in ("cart", "cup"):
                return "base" if name == "cart" else name.removesuffix(":base")
            body = self.model.body_parentid[body]
        return "room"

    def step(self, dt_s: float) -> None:
        model, shafts = self.model, self._shafts
        if dt_s != self._dt_s:
            model.opt.timestep = self._dt_s = dt_s
        self._ctrl[:] = [shaft.torque_nm for shaft in shafts]
        if self._layout.wheels and abs(self._qvel[_YAW_RATE]) > TURNING_RAD_S:
            step_turning(model, self.data, self._cart, self._cup, self._qvel[_YAW_RATE])
        else:
            mujoco.mj_step(model, self.data)
        angles, speeds = self._qpos[self._qpos_at].tolist(), self._qvel[self._dof_at].tolist()
        for shaft, angle, speed in zip(shafts, angles, speeds, strict=True):
            shaft.angle_rad, shaft.speed_rad_s = angle, speed
        if any(self._sensed.tolist()):
            self._peak_n = list(map(max, self._peak_n, self._contact_n()))

    def _contact_n(self) -> list[float]:
        forces = self._sensed.tolist()
        return [math.hypot(*forces[at : at + 3]) for at in range(0, len(forces), 3)]

    def peak_contact_n(self) -> dict[str, float]:
        peaks, self._peak_n = self._peak_n, [0.0] * len(self._parts)
        return dict(zip(self._parts, peaks, strict=True))

    def truth(self) -> dict[str, Any]:
        data = self.data
        mujoco.mj_kinematics(self.model, data)
        on_cup, on_self = self._pressing_n()
        contact_n = dict(zip(self._parts, self._contact_n(), strict=True))
        turn = data.xmat[self._cart].reshape(3, 3)
        arms = {}
        for arm in self._layout.arms:
            tip, base = data.body(f"{arm.name}:tip").xpos, data.body(f"{arm.name}:base")
            fixed_n, jaw_n = (
                on_cup.get(self.model.body(arm.prefix + link).id, 0.0) for link in ("wrist_roll", "gripper")
            )
            holds = min(fixed_n, jaw_n) > TOUCH_N
            arms[arm.name] = {
                "gripper_m": ((tip - base.xpos) @ base.xmat.reshape(3, 3)).tolist(),
                "gripper_floor_m": tip.tolist(),
                "grip_force_n": (fixed_n + jaw_n) / 2 if holds else 0.0,
                "holds_cup": holds,
                "contact_n": contact_n[arm.name],
                "self_contact_n": on_self.get(arm.name, 0.0),
            }
        vx = vy = omega = 0.0
        if self._layout.wheels:
            (vx, vy, _), omega = (self._qvel[:3] @ turn).tolist(), float(self._qvel[_YAW_RATE])
        x, y, _ = data.xpos[self._cart].tolist()
        return {
            "base": {
                "x": x,
                "y": y,
                "heading": math.atan2(turn[1, 0], turn[0, 0]),
                "vx": vx,
                "vy": vy,
                "omega": omega,
                "speed_mps": math.hypot(vx, vy),
                "tilt_deg": self._tilt_deg(self._cart),
                "contact_n": contact_n["base"],
            },
            "arms": arms,
            "cup": {
                "position_m": data.xpos[self._cup].tolist(),
                "tilt_deg": self._tilt_deg(self._cup),
                "held": any(arm["holds_cup"] for arm in arms.values()),
                "contact_n": sum(n for body, n in on_cup.items() if self._part_of_body[body] == "room"),
            },
        }

    def _tilt_deg(self, body: int) -> float:
        return math.degrees(math.acos(min(max(self.data.xmat[body, 8], -1.0), 1.0)))

    def _pressing_n(self) -> tuple[dict[int, float], dict[str, float]]:
        """Normal force on the cup by body, and of the robot on itself by part."""
        on_cup: dict[int, float] = {}
        on_self: dict[str, float] = {}
        force = np.zeros(6)
        for i, geoms in enumerate(self.data.contact.geom.tolist()):
            bodies = [self._body_of_geom[geom] for geom in geoms]
            parts = [self._part_of_body[body] for body in bodies]
            mujoco.mj_contactForce(self.model, self.data, i, force)
            if "cup" in parts:
                other = bodies[parts[0] == "cup"]
                on_cup[other] = on_cup.get(other, 0.0) + float(force[0])
            elif "room" not in parts:
                for part in set(parts):
                    on_self[part] = on_self.get(part, 0.0) + float(force[0])
        return on_cup, on_self

    def penetration_m(self, box_m: Ranges, frame: str, parts: Sequence[str] | None) -> float:
        if frame not in ("robot", "floor"):
            raise SimError(f'frame is {frame!r}; use "robot" or "floor"')
        parts = self._parts if parts is None else parts
        if not set(parts) <= {*self._parts, "cup"}:
            raise SimError(f"parts is {parts!r}; choose from {[*self._parts, 'cup']}")
        model, data = self.model, self.data
        mujoco.mj_kinematics(model, data)
        ranges = np.array(box_m, dtype=float)
        centre, half, turn = ranges.mean(axis=1), (ranges[:, 1] - ranges[:, 0]) / 2, np.eye(3)
        if frame == "robot":
            turn = data.xmat[self._cart].reshape(3, 3)
            centre = data.xpos[self._cart] + turn @ centre
        geoms = self._solid_geoms
        outside = np.maximum(np.abs((data.geom_xpos[geoms] - centre) @ turn) - half, 0)
        near = geoms[np.linalg.norm(outside, axis=1) < model.geom_rbound[geoms]].tolist()
        probe = model.geom("probe").id
        model.geom_size[probe], data.geom_xpos[probe], data.geom_xmat[probe] = half, centre, turn.ravel()
        depths = [
            -mujoco.mj_geomDistance(model, data, geom, probe, 0.001, None)
            for geom in near
            if self._part_of_body[self._body_of_geom[geom]] in parts
        ]
        return float(max([0.0, *depths]))

    def block(self, motor: str, blocked: bool) -> None:
        dof = self._dof_at[self._index[motor]]
        self.model.dof_frictionloss[dof] = BLOCKING_NM if blocked else self._friction_nm[dof]

    def set_stops(self, motor: str, stops_rad: tuple[float, float] | None) -> None:
        joint = self.model.joint(motor)
        joint.limited[0] = stops_rad is not None
        if stops_rad:
            joint.range[:] = stops_rad

    def set_torque(self, motor: str, torque_nm: float) -> None:
        self.data.qfrc_applied[self._dof_at[self._index[motor]]] = torque_nm

    def set_angle(self, motor: str, angle_rad: float) -> None:
        i = self._index[motor]
        self._qpos[self._qpos_at[i]] = angle_rad
        self._shafts[i].place(angle_rad)

    def lift_wheel(self, motor: str, lifted: bool) -> None:
        self._lifted = self._lifted | {motor} if lifted else self._lifted - {motor}
        self.set_floor_friction(self._floor_friction)

    def set_floor_friction(self, friction: float) -> None:
        self._floor_friction = friction
        for wheel in self._layout.wheels:
            grip = NO_GRIP if wheel.name in self._lifted else max(friction, NO_GRIP)
            if len(self._layout.wheels) == 3:
                self.model.pair(wheel.name).friction[:2] = min(grip, ROLLER_FRICTION), grip
            else:
                self.model.geom(wheel.name).friction[0] = grip

    def set_carpet(self, rolling_n: float) -> None:
        wheels = self._layout.wheels
        for wheel in wheels:
            dof = self._dof_at[self._index[wheel.name]]
            more_nm = (rolling_n - self._carpet_n) / len(wheels) * self._layout.wheel_radius_m
            self._friction_nm[dof] += more_nm
            self.model.dof_frictionloss[dof] += more_nm
        self._carpet_n = rolling_n

    def push(self, arm: str, force_n: Sequence[float]) -> None:
        self.data.body(f"{arm}:tip").xfrc_applied[:3] = force_n

    def place_cup(self, position_m: Sequence[float]) -> None:
        cup = self.data.joint("cup")
        cup.qpos[:], cup.qvel[:] = (*position_m, 1, 0, 0, 0), 0

    def pilot(self) -> bool:
        """Whether the plug is so far into the inlet that its pilot pin touches."""
        self._require_depot()
        return bool(self.data.joint("shutter").qpos[0] >= PILOT_M)

    def shift_inlet(self, by_m: Sequence[float]) -> None:
        self.model.body("inlet").pos[:] = np.add(self._require_depot(), by_m)

    def _require_depot(self) -> Sequence[float]:
        if self._inlet_m is None:
            raise SimError("that needs a depot; give the scene an inlet_m")
        return self._inlet_m
