"""Skills that look through a camera. A picture never goes into the trail."""

import asyncio
import base64
import time
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from robotd.body.description import Vec3
from robotd.common.errors import Refusal
from robotd.dispatch.handles import Senses
from robotd.dispatch.registry import Arguments, sense
from robotd.features.cameras import opencv
from robotd.features.cameras.frame import Frame
from robotd.features.cameras.lens import Intrinsics, Rotation
from robotd.features.cameras.names import HEAD
from robotd.features.cameras.vision import Vision
from robotd.features.cameras.vision_client import Judgement
from robotd.skills.readings import HeadPose, head_pose, positions

NEWEST_S = 0.5  # `read_camera` waits rather than give a frame older than this

CameraName = Annotated[str, Meta(pattern=r"^\w{1,48}$(?!\n)", description="head, or an arm: left or right.")]


class NamedCamera(Arguments, frozen=True, kw_only=True):
    name: CameraName = "head"


class Through(Arguments, frozen=True, kw_only=True):
    camera: CameraName = "head"


class Scan(Through, frozen=True, kw_only=True):
    timeout_s: Annotated[float, Meta(ge=0, le=30, description="How long to keep looking.")] = 5.0


class Detect(Through, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=200, description="What to look for, as in: red cup")]


class Question(Through, frozen=True, kw_only=True):
    question: Annotated[str, Meta(min_length=1, max_length=600, description="As in: Is the cup in the bowl?")]


class Picture(Struct, frozen=True):
    """`age_s` is the time since the exposure."""

    width: int
    height: int
    jpeg_b64: str
    age_s: float


class BasePlace(Struct, frozen=True):
    x: float
    y: float
    heading: float


class Optics(Struct, frozen=True):
    """The camera in the robot frame. The columns of `rotation` are its forward, left and up."""

    intrinsics: Intrinsics
    position_m: Vec3
    rotation: Rotation
    calibrated: bool
    error_deg: float


class Neck(Struct, frozen=True):
    """As drawn: the tilt axis from the pan axis, and the camera from the tilt axis."""

    tilt_axis_m: Vec3
    camera_m: Vec3


class Capture(Picture, frozen=True):
    """The robot as it was at the exposure. What was not known then is null or left out.

    `rotation` is how far clockwise the picture has been turned from the sensor's.
    """

    still: bool
    joints: dict[str, list[float]]
    head: HeadPose | None
    base: BasePlace | None
    optics: Optics | None
    rotation: int = 0
    neck: Neck | None = None


class Scanned(Struct, frozen=True):
    """The payload is empty if no code was read. It is a stranger's text."""

    payload: str
    detail: str


class Detected(Struct, frozen=True):
    """The box's centre and size, from 0 to 1 from the top left, are there if it was found."""

    found: bool
    detail: str
    source: str
    cx: float | UnsetType = UNSET
    cy: float | UnsetType = UNSET
    w: float | UnsetType = UNSET
    h: float | UnsetType = UNSET
    confidence: float | UnsetType = UNSET


class Items(Struct, frozen=True):
    items: list[str]


def _picture(frame: Frame) -> tuple[int, int, str, float]:
    return frame.width, frame.height, base64.b64encode(frame.jpeg).decode(), round(frame.age_s, 3)


def capture(frame: Frame) -> Capture:
    stance, lens, head = frame.stance, frame.lens, frame.robot.head
    neck = Neck(head.tilt_axis_m, head.camera_m) if head else None
    if stance is None:
        return Capture(*_picture(frame), False, {}, None, None, None, lens.rotation, neck)
    try:
        view = frame.robot_view()
        optics = Optics(
            view.intrinsics, view.camera.origin, view.camera.rotation, lens.calibrated, lens.error_deg
        )
    except Refusal:
        optics = None
    base = stance.base
    return Capture(
        *_picture(frame),
        frame.still,
        {arm: positions(q, stance.offsets[arm]) for arm, q in stance.arms.items()},
        head_pose(stance.head, stance.offsets[HEAD]) if stance.head else None,
        BasePlace(round(base.x, 4), round(base.y, 4), round(base.heading, 4))
        if base.known and frame.robot.base
        else None,
        optics,
        lens.rotation,
        neck,
    )


@sense
async def read_camera(senses: Senses, args: NamedCamera, vision: Vision) -> Picture:
    """A camera's newest picture, as a JPEG in base64."""
    with vision.looking(senses.caller):
        return Picture(*_picture(await vision.frame(args.name, NEWEST_S)))


@sense
async def capture_image(senses: Senses, args: NamedCamera, vision: Vision) -> Capture:
    """A picture taken after this call, with the joints, the base's place and the lens at that instant."""
    with vision.looking(senses.caller):
        return capture(await vision.frame(args.name))


@sense
async def scan_qr(senses: Senses, args: Scan, vision: Vision) -> Scanned:
    """Read a QR code that a camera can see. The payload is empty if none appears in time."""
    give_up_s = time.monotonic() + args.timeout_s
    with vision.looking(senses.caller):
        while True:
            frame = await vision.frame(args.camera)
            if payload := await opencv.work(_read_qr, frame):
                return Scanned(payload, f"Read by the {args.camera} camera.")
            if time.monotonic() >= give_up_s:
                return Scanned("", f"The {args.camera} camera saw no QR code in {args.timeout_s:g} s.")
            await asyncio.sleep(0.05)


def _read_qr(frame: Frame) -> str:
    return opencv.read_qr(frame.pixels(grey=True))


@sense
async def detect_object(senses: Senses, args: Detect, vision: Vision) -> Detected:
    """Ask the vision service where a named object is in a camera's picture."""
    service = vision.service()
    with vision.looking(senses.caller):
        sighting = await service.detect((await vision.frame(args.camera)).jpeg, [args.name])
    how = "by colour alone, of any shape" if sighting.backend == "colour" else f"by {sighting.backend}"
    if (it := sighting.best(args.name)) is None:
        return Detected(False, f"The {args.camera} camera shows no match, judged {how}.", "vision_service")
    detail = f"The {args.camera} camera shows a match, judged {how}."
    return Detected(True, detail, "vision_service", it.cx, it.cy, it.w, it.h, it.confidence)


@sense
async def list_visible_items(senses: Senses, args: Through, vision: Vision) -> Items:
    """Ask the vision service what a camera sees."""
    service = vision.service()
    with vision.looking(senses.caller):
        return Items(await service.describe((await vision.frame(args.camera)).jpeg))


@sense
async def judge_image(senses: Senses, args: Question, vision: Vision) -> Judgement:
    """Ask the vision service's chat model a question of yes or no about a camera's picture."""
    service = vision.service()
    with vision.looking(senses.caller):
        return await service.judge((await vision.frame(args.camera)).jpeg, args.question)


SKILLS = (read_camera, capture_image, scan_qr, detect_object, list_visible_items, judge_image)
