"""One picture, with when it was taken and how the robot stood."""

from __future__ import annotations

from dataclasses import dataclass
from math import radians, remainder, tau
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from robotd.body.description import Description
from robotd.common.errors import Refusal
from robotd.envelope.messages import Pose, Snapshot
from robotd.features.cameras.lens import Intrinsics, Lens, Transform, View, on_hand, on_head
from robotd.features.cameras.names import HEAD, carriers
from robotd.features.cameras.opencv import decode

if TYPE_CHECKING:
    from cv2.typing import MatLike

_STILL_RAD = 0.004  # between two snapshots; a joint at rest flickers by two encoder ticks
_STILL_M = 0.001


class Stance(Struct, frozen=True):
    """The robot at one instant, in radians. A limb whose servos were not answering is left out."""

    arms: dict[str, tuple[float, ...]]
    head: tuple[float, ...] | None  # pan, tilt
    base: Pose
    moving: frozenset[str]  # of `head`, `base` and the arms' names
    offsets: dict[str, tuple[float, ...]] = {}  # by the same names: each true angle, less LeRobot's

    @classmethod
    def of(cls, snapshot: Snapshot) -> Stance:
        arms = {name: arm.joints_rad for name, arm in snapshot.arms.items() if arm.fresh}
        head, base = snapshot.head, snapshot.base
        moving = {limb.removesuffix("_arm") for limb in snapshot.busy if not limb.endswith("_gripper")}
        return cls(
            arms,
            (head.pan_rad, head.tilt_rad) if head and head.fresh else None,
            replace(snapshot.pose, known=False) if base and not base.fresh else snapshot.pose,
            frozenset(moving | {"base"} if base and base.moving else moving),
            {name: arm.offsets_rad for name, arm in snapshot.arms.items()}
            | ({HEAD: head.offsets_rad} if head else {}),
        )

    def toward(self, later: Stance, share: float) -> Stance:
        """Part of the way to a later one."""
        moving = set(self.moving | later.moving)

        def blend(limb: str, old: tuple[float, ...], new: tuple[float, ...]) -> tuple[float, ...]:
            # The sixth is the jaw, which carries no camera.
            if any(abs(b - a) > _STILL_RAD for a, b in zip(old[:5], new, strict=False)):
                moving.add(limb)
            return tuple(a + (b - a) * share for a, b in zip(old, new, strict=True))

        arms = {name: blend(name, q, later.arms[name]) for name, q in self.arms.items() if name in later.arms}
        head = blend(HEAD, self.head, later.head) if self.head and later.head else None
        old, new = self.base, later.base
        dx, dy, turn = new.x - old.x, new.y - old.y, remainder(new.heading - old.heading, tau)
        base = new
        # A pose that changes with the wheels at rest was set or corrected, and the newer is the truer.
        if old.wheel_ticks != new.wheel_ticks:
            heading = remainder(old.heading + turn * share, tau)
            base = replace(new, x=old.x + dx * share, y=old.y + dy * share, heading=heading)
            base = replace(base, known=old.known and new.known)
            if max(abs(dx), abs(dy)) > _STILL_M or abs(turn) > _STILL_RAD:
                moving.add("base")
        return Stance(arms, head, base, frozenset(moving), self.offsets)


@dataclass(frozen=True, eq=False)
class Frame:
    """`time_s` is the exposure, on the monotonic clock, and `age_s` how long before it was handed over.

    `stance` is None if control was not answering then.
    """

    camera: str
    jpeg: bytes
    width: int
    height: int
    time_s: float
    age_s: float
    stance: Stance | None
    lens: Lens
    robot: Description

    @property
    def carrier(self) -> str:
        return carriers(self.robot)[self.camera]

    @property
    def still(self) -> bool:
        """Whether the base, and the limb that carries the camera, were at rest."""
        return self.stance is not None and not self.stance.moving & {self.carrier, "base"}

    def pixels(self, grey: bool = False) -> MatLike:
        """Rows of blue, green and red, as OpenCV has them. It takes milliseconds, so use a thread."""
        pixels = decode(self.jpeg, grey)
        if pixels is None:
            raise Refusal("camera.corrupt", f"The {self.camera} camera sent a damaged picture. Try again.")
        return pixels

    def intrinsics(self) -> Intrinsics:
        """For this picture's size. Raises Refusal."""
        known = self.lens.intrinsics
        intrinsics = known.resized(self.width, self.height)
        if intrinsics is None:
            raise Refusal(
                "camera.uncalibrated",
                f"The {self.camera} camera gives {self.width}x{self.height}, but its lens is known for "
                f"{known.width}x{known.height}. The owner can run `robotd calibrate camera {self.camera}`.",
            )
        return intrinsics

    def robot_view(self) -> View:
        """The camera in the robot's frame, as it was at the exposure. Raises Refusal."""
        stance, mount, head = self.stance, self.lens.mount, self.robot.head
        carrier = self.carrier
        if carrier == HEAD and head is None:
            detail = f"{self.robot.name} has no head, so robotd does not know where this camera points."
            raise Refusal("camera.unmounted", detail)
        if denied := self.lens.denied:
            raise Refusal(denied.code, denied.detail)
        if stance and carrier == HEAD and head and stance.head:
            place = on_head(head, mount, *stance.head)
        elif stance and carrier in stance.arms:
            place = on_hand(self.robot.arms[carrier], mount, stance.arms[carrier])
        else:
            detail = f"The joints under the {self.camera} camera were not answering. See `robotd status`."
            raise Refusal("reading.stale", detail)
        return View(self.intrinsics(), place, radians(self.lens.error_deg))

    def view(self) -> View:
        """The same in the floor frame. Raises Refusal."""
        view = self.robot_view()
        if self.stance is None or not self.stance.base.known:
            detail = "The robot does not know where it is. The operator can say: `robotd pose X Y HEADING`."
            raise Refusal("pose.unknown", detail)
        base = self.stance.base
        return view._replace(camera=Transform.of((base.x, base.y, 0), yaw=base.heading) @ view.camera)
