"""An owner who guides a limp arm for `robotd calibrate arm`. The simulator's truth is their eyes."""

import contextlib
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self
from unittest import mock

import numpy as np

from campaigns.harness.listener import Listener
from robotd.common.fitting import Array, least_squares
from robotd.setup.owner import Rows
from sim import geometry
from sim.cameras.optics import Poster
from sim.layouts import Arm, Joint, Layout
from sim.process import SimClient
from sim.rig import Rig

_JAW_ON_TOP_DEG = 2.8
_FINGERTIP_M, _FINGERTIP_RADIUS_M = (-0.0114, 0.0, -0.0995), 0.0035
_TABLE_M = {"cart": 0.80, "plates": 0.10, "table": 0.76}  # above the floor
_AIM_M = 0.0015  # how well a spot is hit, as a deviation
_HEAD = ("head_motor_1", "head_motor_2")
_SWING_DEG = {"left": -50, "ahead": 0, "right": 50}
_ASIDE_DEG = (0, 18, -18)  # of the card, where the head is turned to look
_MOST_POSES = 40  # on one side, before they give up


class Guide(Listener):
    """A whole `Owner` for that command.

    Each joint of a held pose is off by `hand_deg`, one way or the other, and so is the line of the spots.
    The emulator's encoders see its backlash. Here they miss it: the links are anywhere within 0.6° to 1.3°.
    `slips` is called with each key and the angles in degrees, and may change them.
    """

    def __init__(
        self,
        sim: SimClient,
        layout: Layout,
        seed: int = 0,
        hand_deg: float = 5.0,
        slips: Callable[[str, list[float]], object] = lambda key, angles: None,
    ) -> None:
        self.sim, self.layout, self.slips = sim, layout, slips
        super().__init__()
        self._dice = dice = random.Random(f"guide {seed}")
        self._hand_deg, self._play_deg = hand_deg, dice.uniform(0.6, 1.3)
        self._joints = {joint.name: joint for joint in layout.joints}
        self._spots: dict[str, Array] = {}
        self._held: set[str] = set()
        self._head_play = [0.0, 0.0]
        self.hang: Callable[[Sequence[Poster]], object] = lambda posters: None  # shows the card to a camera

    def pause(self) -> None:
        pass

    def choose(self, key: str, question: str, options: Mapping[str, str], default: str | None = None) -> str:
        self.asked.append(key)
        assert default is not None, question
        return default

    def text(self, key: str, question: str) -> str:
        raise AssertionError(question)

    def number(self, key: str, question: str, low: float, high: float, default: float | None) -> float:
        raise AssertionError(question)

    def wait(self, key: str, request: str) -> None:
        self.asked.append(key)
        if not key.startswith("measure."):
            return
        _, what, arm, *rest = key.split(".")
        if what == "spots":
            self._mark(arm)
        elif what == "pose":
            angles = [angle + self._by_eye() for angle in (0, 0, 0, 0, _JAW_ON_TOP_DEG)]
            self._hold(key, self._arm(arm), [*angles, 90])
        elif what == "touch":
            self._touch(key, arm, *rest)
        elif what == "card":
            self._hold(key, self._arm(arm)[5:], [-9])
            self.hang([self.card(arm)])
        elif what == "rest":
            self.hang([])
            self._hold(key, self._arm(arm), [joint.rest_deg for joint in self._arm(arm)])
            while self._held:
                self.sim.clear("block", motor=self._held.pop())

    def _by_eye(self) -> float:
        return self._dice.choice((-1, 1)) * self._hand_deg

    def _play(self) -> float:
        return self._dice.uniform(-0.5, 0.5) * self._play_deg

    def _place(self, arm: str) -> Arm:
        return next((each for each in self.layout.arms if each.name == arm), self.layout.arms[0])

    def _arm(self, arm: str) -> list[Joint]:
        return [self._joints[self._place(arm).prefix + link.joint] for link in geometry.ARM]

    def _hold(self, key: str, joints: Sequence[Joint], angles_deg: list[float]) -> None:
        self.slips(key, angles_deg)
        for joint, angle_deg in zip(joints, angles_deg, strict=False):
            self.sim.inject("move_joint", motor=joint.name, angle_deg=angle_deg)
            if joint.name not in self._held:
                self.sim.inject("block", motor=joint.name)
                self._held.add(joint.name)

    def _mark(self, arm: str) -> None:
        dice, height = self._dice, _TABLE_M[self.layout.stands_on] - self._place(arm).mount_m[2]
        # Out from the pan axis. A cart may stand up to 10 cm short of its table.
        near = dice.uniform(0.12, 0.20) if self.layout.stands_on == "cart" else dice.uniform(0.12, 0.15)
        far = 0.03 + math.sqrt(0.41**2 - (0.117 - height) ** 2) - dice.uniform(0.05, 0.09)
        ahead, slope = math.radians(self._by_eye()), [math.radians(dice.gauss(0, 0.3)) for _ in "xy"]
        side = dice.uniform(0.16, 0.22)
        spots = {"near": (near, 0), "far": (far, 0), "left": (near, side), "right": (near, -side)}
        for spot, (out, left) in spots.items():
            x, y, _ = geometry.to_robot_frame((0.0388, 0, 0), ahead, (out, left, 0))
            self._spots[spot] = np.array([x, y, height + _FINGERTIP_RADIUS_M + np.dot(slope, (x, y))])

    def _touch(self, key: str, arm: str, spot: str, slant: str) -> None:
        dice, joints = self._dice, self._arm(arm)
        point = self._spots[spot] + [dice.gauss(0, _AIM_M), dice.gauss(0, _AIM_M), dice.gauss(0, 0.0005)]
        roll = math.radians(_JAW_ON_TOP_DEG + dice.gauss(0, 5))
        # They stop somewhat short of what the arm could do.
        slants = range(100, 20, -5) if slant == "steep" else range(25, 105, 5)
        possible = (pose for pitch in slants if (pose := _reach(joints, point, math.radians(pitch), roll)))
        pose = [next(possible) for _ in range(dice.randint(1, 2))][-1]
        self._hold(key, joints, [math.degrees(angle) + self._play() for angle in pose])

    def card(self, arm: str) -> Poster:
        """Held by any edge, somewhat askew, and printed a little too small."""
        import cv2

        from robotd.features.cameras.sheets import CARD_CELL_MM, card_cells

        dice, path = self._dice, self.sim.directory / "card.png"
        cells = np.rot90(card_cells(), dice.randrange(4))
        cv2.imwrite(str(path), np.kron(cells, np.ones((16, 16), np.uint8)))
        side_m = len(cells) * CARD_CELL_MM / 1000 * dice.uniform(0.96, 1.0)
        centre = (-0.0079 + dice.uniform(0.0005, 0.003), dice.gauss(0, 0.008), -0.085 - side_m / 2)
        askew = (dice.gauss(0, 6), dice.gauss(0, 1), dice.gauss(0, 1))
        return Poster(str(path), centre, (side_m, side_m), askew, f"{self._place(arm).prefix}wrist_roll")

    def watch(self, key: str, request: str, sample: Callable[[], Rows]) -> None:
        self.asked.append(key)
        self.follow(key, lambda: sample()[1][1])

    def follow(self, key: str, screen: Callable[[], str]) -> None:
        """Shows the card, and does as the screen says until it says that that is enough."""
        swing_deg = _SWING_DEG[key.split(".")[3]] + self._dice.uniform(-10, 10)
        asides = itertools.cycle(_ASIDE_DEG)
        poses = self._poses(key, math.radians(swing_deg), next(asides))
        for _ in range(_MOST_POSES):
            next(poses, None)
            if (news := screen()) == "enough":
                return
            if news.startswith("turn the head"):
                poses = self._poses(key, math.radians(swing_deg), next(asides))

    def _poses(self, key: str, swing: float, aside_deg: float) -> Iterator[None]:
        """Turns the head to look near the card, and then shows it the card in one pose after another."""
        arm = key.split(".")[2]
        dice, place, head = self._dice, self._place(arm), self.layout.head
        assert head is not None
        eye = np.add(head.pan_m, (0, 0, head.tilt_m[2]))

        def on_card(angles: Sequence[float], out_m: float = 0.0) -> Array:
            point = geometry.to_arm_frame(angles, (out_m, 0, -0.16))
            return np.array(geometry.to_robot_frame(place.mount_m, place.yaw_rad, point))

        x, y, z = on_card([swing, -0.5, 0.6, 0.1, 0]) - eye
        aim = [math.degrees(math.atan2(y, x)), math.degrees(math.atan2(-z, math.hypot(x, y)))]
        pan, tilt = (angle + dice.uniform(-5, 5) for angle in aim)
        pan = min(max(pan + aside_deg, -85), 85)
        self._hold(key, [self._joints[name] for name in _HEAD], [pan, tilt])
        self._head_play = [self._play() for _ in _HEAD]
        pan, tilt = math.radians(pan), math.radians(tilt)
        gaze = np.array([math.cos(pan) * math.cos(tilt), math.sin(pan) * math.cos(tilt), -math.sin(tilt)])
        eye = eye + 0.07 * gaze
        for _ in range(5000):
            spans = ((-20, 20), (-80, 40), (-40, 80), (-70, 60), (-60, 60))
            angles = [math.radians(dice.uniform(*span)) for span in spans]
            angles[0] += swing
            centre = on_card(angles)
            away = (centre - eye) / (distance_m := np.linalg.norm(centre - eye))
            facing = (on_card(angles, 1) - centre) @ -away > 0.6
            in_view = away @ gaze > math.cos(math.radians(25)) and distance_m > 0.22
            if facing and in_view and centre[2] > place.mount_m[2] + 0.08:
                self._hold(key, self._arm(arm), list(map(math.degrees, angles)))
                yield

    @contextlib.contextmanager
    def filming(self, rig: Rig, alter: Callable[[Any], object] = lambda camera: None) -> Iterator[Self]:
        """The head's pictures are drawn from this rig, in this process. `alter` gets MuJoCo's camera."""
        from robotd.features.cameras import arm_card
        from sim.cameras.render import Renderer

        drawing: list[Renderer] = []

        def hang(posters: Sequence[Poster]) -> None:
            while drawing:
                drawing.pop().close()
            if posters:
                drawing.append(Renderer(rig.world.mjcf, posters=posters))
                alter(drawing[0].model.camera("head"))

        def shoot() -> bytes:
            if not drawing:
                return b""
            qpos = rig.world.data.qpos.copy()
            play = {name: self._play() for name in sorted(self._held)} | dict(
                zip(_HEAD, self._head_play, strict=True)
            )
            for name, play_deg in play.items():
                qpos[rig.world.model.joint(name).qposadr] += math.radians(play_deg)
            return drawing[0].jpeg("head", qpos)

        self.hang = hang
        with mock.patch.object(arm_card, "pictures", lambda settings: contextlib.nullcontext(shoot)):
            try:
                yield self
            finally:
                hang([])


def _reach(joints: Sequence[Joint], point: Array, pitch: float, roll: float) -> list[float] | None:
    """The angles that put the fingertip there, if the arm has them."""

    def angles(free: Array) -> list[float]:
        return [*free.tolist(), pitch - free[1] - free[2], roll]

    start = [-math.atan2(point[1], point[0] - 0.0388), 0.0, 0.5]
    fit = least_squares(lambda free: geometry.to_arm_frame(angles(free), _FINGERTIP_M) - point, start)
    pose = angles(fit.values)
    stops = [joint.stops_rad or (0, 0) for joint in joints]
    inside = all(low + 0.05 < angle < high - 0.05 for angle, (low, high) in zip(pose, stops, strict=False))
    return pose if fit.cost < 1e-10 and inside and pose[2] > -1.2 else None
