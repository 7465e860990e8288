"""The cart, wheels, head and arms as MJCF bodies."""

import math
from typing import Any
from xml.etree.ElementTree import Element

from sim import geometry
from sim.geometry import Pose
from sim.layouts import Arm, Head, Joint, Layout
from sim.servo.gears import OUTPUT_INERTIA_KG_M2
from sim.servo.sts3215 import Variation
from sim.world.mjcf import Solid, add, add_box, collides

# Mass, its centre, and inertia. With all their parts, XLeRobot comes to 12 kg and LeKiwi to a guessed 3.5.
_CHASSIS = {
    "cart": (10.0, (-0.005, 0, 0.30), (0.7, 0.62, 0.28)),
    "plates": (2.4, (-0.005, 0, 0.06), (0.012, 0.012, 0.022)),
}
ROLLER_FRICTION = 0.01  # guess: an omniwheel's, along its axle
# Outside the gears. Fitted to the logs of one real arm, whose elbow rubs.
JOINT_FRICTION_NM, ELBOW_FRICTION_NM = 0.02, 0.14
WHEEL_FRICTION_NM = 0.07  # guess: the tyre's, 2.8 N of rolling resistance for the robot
PAD_FRICTION = (1.0, 0.005)  # guess: a rubber pad on glaze; sliding, and twisting in metres
STOP_MARGIN_RAD = 0.001  # stops begin this early, so that a joint resting on one reads inside its range

# Capsules as (end, end, radius) in millimetres, each inside the capsule that bounds the real link's mesh.
_Capsule = tuple[tuple[float, float, float], tuple[float, float, float], float]
_BASE: _Capsule = ((18, -1, 22), (1, -3, 30), 42)
_LINKS: dict[str, tuple[_Capsule, ...]] = {
    "shoulder_pan": (((-28, 2, -36), (-19, 0, 20), 28),),
    "shoulder_lift": (((-112, -12, 18), (-3, -2, 20), 27),),
    "elbow_flex": (((-120, 0, 20), (0, -1, 20), 25),),
    "wrist_flex": (((-1, -8, 16), (1, -45, 26), 25),),
    "wrist_roll": (((-2, 0, -14), (-3, 0, -28), 25), ((-20, 0, -40), (-14, 0, -97), 5)),
    "gripper": (((2, -4, 19), (3.5, -66, 19), 3.5), ((3.5, -66, 19), (-6.5, -78, 19), 3)),
}
_AROUND_AN_ARM = Solid.FLOOR | Solid.ROOM | Solid.CUP | Solid.CART | Solid.FIRST_ARM | Solid.SECOND_ARM
# What each link is to the rest of its own arm, and what it meets there.
_INNER = Solid.ARM_BASE | Solid.SHOULDER | Solid.UPPER_ARM
_OWN_CLASS = {"shoulder_lift": Solid.UPPER_ARM}
_OWN_MEETS = {
    "elbow_flex": Solid.ARM_BASE,
    "wrist_flex": Solid.ARM_BASE,
    "wrist_roll": _INNER,
    "gripper": _INNER,
}
# The capsules above overlap at the shoulder in poses in which real arms are recorded resting: elbow 97° and
# wrist up to 79°. So contact there is between cores on the same axes, with these radii in millimetres.
_CORES = {
    "shoulder_pan": (16, collides(Solid.SHOULDER)),
    "elbow_flex": (12, collides(meets=Solid.SHOULDER)),
    "wrist_flex": (12, collides(meets=Solid.SHOULDER)),
}
# Each pad is two beads side by side, which resist twisting as a flat pad does and are cheap to collide.
_PADS_MM = {
    "wrist_roll": ((-11.4, -4, -99.5), (-11.4, 4, -99.5)),
    "gripper": ((-8.8, -78, 16), (-8.8, -78, 22)),
}
_PAD_RADIUS_M = 0.0035
_DARK, _BLUE, _WHITE = (0.12, 0.12, 0.13, 1), (0.2, 0.36, 0.5, 1), (0.95, 0.8, 0.25, 1)


class RobotBuilder:
    def __init__(
        self, layout: Layout, variation: Variation, floor_friction: float, tyres: tuple[float, float]
    ) -> None:
        self._tyres = tyres
        self._layout = layout
        self._variation = variation
        self._floor_friction = floor_friction
        self._joints = {joint.name: joint for joint in layout.joints}

    def add_to(self, world: Element, pairs: Element, pose: Pose) -> None:
        layout = self._layout
        cart = add(world, "body", name="cart", pos=(pose[0], pose[1], 0), euler=(0, 0, pose[2]))
        solid = collides(Solid.CART, Solid.ROOM | Solid.CUP)
        if layout.wheels:
            add(cart, "freejoint", name="cart")
            add_box(cart, geometry.DECKS_M[layout.stands_on], rgba=_BLUE, **solid)
            self._add_mass(cart, *_CHASSIS[layout.stands_on])
        if layout.stands_on == "cart":
            add_box(cart, ((-0.1955, 0.1955), (-0.2295, 0.2295), (0.03, 0.10)), rgba=_BLUE, **solid)
        if len(layout.wheels) == 2:
            self._add_wheels(cart)
        elif layout.wheels:
            self._add_omniwheels(cart, pairs)
        if layout.stands_on == "cart":
            self._add_casters(cart)
        if layout.head:
            self._add_head(cart, layout.head, solid)
        for arm, side in zip(layout.arms, (Solid.FIRST_ARM, Solid.SECOND_ARM), strict=False):
            self._add_arm(cart, arm, side)

    def _add_mass(self, body: Element, kg: float, at_m: geometry.Vector, inertia: geometry.Vector) -> None:
        scale = self._variation.mass
        add(body, "inertial", pos=at_m, mass=kg * scale, diaginertia=[value * scale for value in inertia])

    def _add_joint(self, body: Element, joint: Joint, axis: geometry.Vector) -> None:
        friction_nm = ELBOW_FRICTION_NM if joint.name.endswith("elbow_flex") else JOINT_FRICTION_NM
        if joint.is_wheel:
            friction_nm = WHEEL_FRICTION_NM * self._variation.friction
        add(
            body, "joint", name=joint.name, axis=axis, armature=OUTPUT_INERTIA_KG_M2,
            frictionloss=friction_nm, range=joint.stops_rad or (-math.pi, math.pi),
            limited=str(not joint.is_wheel).lower(), margin=STOP_MARGIN_RAD,
        )  # fmt: skip

    def _add_wheel(
        self, cart: Element, wheel: Joint, at_m: geometry.Vector, rolls_rad: float = 0.0
    ) -> Element:
        body = add(cart, "body", name=wheel.name, pos=at_m, euler=(0, 0, rolls_rad))
        self._add_mass(body, 0.15, (0, 0, 0), (1e-4, 2e-4, 1e-4))
        self._add_joint(body, wheel, (0, wheel.forward, 0))
        add(body, "geom", type="cylinder", size=(at_m[2], 0.012), euler=(math.pi / 2, 0, 0), rgba=_DARK)
        return body

    def _add_wheels(self, cart: Element) -> None:
        for wheel, side, scale in zip(self._layout.wheels, (1, -1), self._tyres, strict=True):
            radius = self._layout.wheel_radius_m * scale
            body = self._add_wheel(
                cart, wheel, (self._layout.axle_x_m, side * self._layout.track_m / 2, radius)
            )
            # A ball touches the floor at one point, so the track is exact and a turn scrubs nothing.
            add(
                body, "geom", name=wheel.name, type="sphere", size=radius, group=3, priority=1,
                friction=self._floor_friction, solref=(0.02, 1), **collides(meets=Solid.FLOOR),
            )  # fmt: skip

    def _add_omniwheels(self, cart: Element, pairs: Element) -> None:
        """MuJoCo lays a contact's first tangent along a capsule, so there the friction is the rollers'."""
        left, right = self._tyres
        scales = left, (left + right) / 2, right
        for wheel, degrees, scale in zip(self._layout.wheels, geometry.OMNI_ROLLING_DEG, scales, strict=True):
            rolls, radius, out = (
                math.radians(degrees),
                self._layout.wheel_radius_m * scale,
                geometry.OMNI_RADIUS_M,
            )
            body = self._add_wheel(
                cart, wheel, (out * math.sin(rolls), -out * math.cos(rolls), radius), rolls
            )
            add(
                body,
                "geom",
                name=wheel.name,
                type="capsule",
                fromto=(0, -5e-4, 0, 0, 5e-4, 0),
                size=radius,
                group=3,
            )
            add(
                pairs, "pair", name=wheel.name, geom1="floor", geom2=wheel.name, solref=(0.02, 1),
                friction=(ROLLER_FRICTION, self._floor_friction, 0, 0, 0), solimp=(0.9, 0.9, 0.001),
            )  # fmt: skip

    def _add_casters(self, cart: Element) -> None:
        """They slide freely and are softer than the tyres, which leaves most of the weight on the wheels."""
        if len(self._layout.wheels) == 3:
            places = [(x, y) for x in (-0.15, 0.15) for y in (-0.2, 0.2)]
        elif self._layout.axle_x_m:
            places = [(-self._layout.axle_x_m, y) for y in (-0.2, 0.2)]
        else:
            places = [(-0.175, 0), (0.175, 0)]
        for x, y in places:
            add(
                cart, "geom", type="sphere", size=0.02, pos=(x, y, 0.02), condim=1, priority=1,
                solref=(0.02, 1), solimp=(0.65, 0.65, 0.001), rgba=_DARK, **collides(meets=Solid.FLOOR),
            )  # fmt: skip

    def _add_head(self, cart: Element, place: Head, solid: dict[str, Any]) -> None:
        (x, y, _), (forward, _, up) = place.pan_m, place.tilt_m
        mast = (x, y, 0.73, x, y, place.pan_m[2] + up - 0.048)
        add(cart, "geom", name="mast", type="capsule", fromto=mast, size=0.03, rgba=_DARK, **solid)
        neck = add(cart, "body", name="neck", pos=place.pan_m)
        self._add_mass(neck, 0.2, (0.01, 0, up - 0.018), (2e-4, 2e-4, 1e-4))
        self._add_joint(neck, self._joints["head_motor_1"], (0, 0, 1))
        add(
            neck,
            "geom",
            type="cylinder",
            fromto=(0, 0, up - 0.048, forward * 0.65, 0, up),
            size=0.015,
            rgba=_DARK,
        )
        head = add(neck, "body", name="head", pos=place.tilt_m)
        self._add_mass(head, 0.12, (0.015, 0, 0.015), (1e-4, 1e-4, 1e-4))
        self._add_joint(head, self._joints["head_motor_2"], (0, 1, 0))
        add_box(
            head, ((-0.02, place.camera_m[0] - 0.005), (-0.045, 0.045), (-0.01, 0.04)), rgba=_WHITE, **solid
        )
        add(
            head,
            "camera",
            name="head",
            pos=place.camera_m,
            xyaxes=(0, -1, 0, 0, 0, 1),
            fovy=geometry.CAMERAS["head"].fov_deg,
        )

    def _add_arm(self, cart: Element, arm: Arm, side: Solid) -> None:
        body = add(cart, "body", name=f"{arm.name}:base", pos=arm.mount_m, euler=(0, 0, arm.yaw_rad))
        self._add_mass(body, 0.147, (0.014, 0, 0.03), (1.2e-4, 1.4e-4, 1.3e-4))
        others = _AROUND_AN_ARM & ~side
        _add_capsule(body, _BASE, collides(side | Solid.ARM_BASE, others))
        for link in geometry.ARM:
            name = arm.prefix + link.joint
            body = add(body, "body", name=name, pos=link.xyz_m, euler=link.rpy_rad)
            inertia = link.mass_kg * 0.03**2
            self._add_mass(body, link.mass_kg, link.centre_m, (inertia, inertia, inertia))
            self._add_joint(body, self._joints[name], (0, 0, 1))
            solid = collides(side | _OWN_CLASS.get(link.joint, 0), others | _OWN_MEETS.get(link.joint, 0))
            for capsule in _LINKS[link.joint]:
                _add_capsule(body, capsule, solid)
            if link.joint in _CORES:
                radius_mm, core = _CORES[link.joint]
                _add_capsule(body, (*_LINKS[link.joint][0][:2], radius_mm), core | {"group": 3})
            for bead_mm in _PADS_MM.get(link.joint, ()):
                add(
                    body, "geom", type="sphere", size=_PAD_RADIUS_M, pos=[mm / 1000 for mm in bead_mm],
                    friction=[each * self._variation.friction for each in PAD_FRICTION], condim=4, priority=1,
                    rgba=_DARK, **solid,
                )  # fmt: skip
            if link.joint == "wrist_roll":
                tip = add(body, "body", name=f"{arm.name}:tip", pos=geometry.GRIPPER_FRAME_M)
                self._add_mass(tip, 1e-6, (0, 0, 0), (1e-12, 1e-12, 1e-12))
                (forward, left, up), pitch_deg, fov_deg = geometry.CAMERAS["hand"]
                tipped = (-math.radians(pitch_deg), 0, 0)
                add(body, "camera", name=arm.side, pos=(-left, up, -forward), euler=tipped, fovy=fov_deg)


def _add_capsule(body: Element, capsule: _Capsule, solid: dict[str, Any]) -> None:
    ends_m = [mm / 1000 for mm in capsule[0] + capsule[1]]
    add(body, "geom", type="capsule", fromto=ends_m, size=capsule[2] / 1000, rgba=_WHITE, **solid)
