"""Skills that record a limp arm as a person moves it, and replay that inside the caller's grant."""

import asyncio
import math
import time
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from robotd.body.calibration import to_degrees
from robotd.common.errors import Refusal
from robotd.dispatch.handles import Hands, Senses, Signs
from robotd.dispatch.registry import Arguments, Moving, Side, Waitable, actuate, inform, sense
from robotd.dispatch.replies import Report
from robotd.envelope.messages import LIMP_EASING_S, LIMP_WARNING_S
from robotd.features.teaching import storage
from robotd.features.teaching.recorder import MotionRecorder, Recording
from robotd.features.teaching.storage import TaughtMotion, Verdict

# A replay waits while a joint is this far behind: at its first frame, on the way, and at its last.
_STARTED_DEG, _BEHIND_DEG, _ARRIVED_DEG = 4.0, 15.0, 2.5
_JAW_BEHIND, _JAW_ARRIVED = 20.0, 3.0  # percent
_STUCK_S, _STUCK_DEG = 2.0, 0.5
_MET = ("arm.contact", "arm.stalled")

Name = Annotated[str, Meta(pattern=storage.NAME, description="Letters, digits, - and _; at most 64.")]


class Named(Arguments, frozen=True, kw_only=True):
    name: Name


class Starting(Moving, frozen=True, kw_only=True):
    name: Name
    arm: Side = "left"
    task: Annotated[str, Meta(max_length=200, description="What the motion is for.")] = ""
    tags: Annotated[tuple[Annotated[str, Meta(max_length=40)], ...], Meta(max_length=16)] = ()
    fps: Annotated[int, Meta(ge=1, le=storage.MAX_FPS)] = 20
    seconds: Annotated[float, Meta(gt=0, le=storage.LONGEST_S, description="The most to record.")] = 120.0
    cameras: Annotated[tuple[str, ...], Meta(description="Must be empty: only joints are recorded.")] = ()
    free_gripper: Annotated[bool, Meta(description="Let the jaw go limp too, and record it.")] = False


class Stopping(Arguments, frozen=True, kw_only=True):
    keep_still: Annotated[bool, Meta(description="Keep the waiting at either end.")] = False


class Replaying(Waitable, frozen=True, kw_only=True):
    name: Name
    arm: Annotated[Side, Meta(description="The arm that was taught, if left out.")] | None = None
    speed: Annotated[float, Meta(ge=0.1, le=4, description="Times as fast as it was taught.")] = 1.0


class Started(Report, frozen=True, kw_only=True):
    ok: bool
    free: list[str]
    cameras: list[str]


class Replayed(Report, frozen=True, kw_only=True):
    frames_sent: int


class Saved(Verdict, frozen=True, kw_only=True):
    saved: str | None
    recorded_frames: int
    detail: str


class Progress(Struct, frozen=True, omit_defaults=True):
    """`limp` is false during the warning. `error` is why the last recording was not saved."""

    recording: bool
    limp: bool
    frames: int
    arm: str | None
    elapsed_s: float
    name: str | None
    error: str | None = None


class Listed(Verdict, frozen=True, kw_only=True):
    name: str
    task: str = ""
    tags: tuple[str, ...] = ()
    arm: str = ""
    created_at: float = 0.0
    fps: int = 0


class Listing(Struct, frozen=True):
    ok: bool
    recordings: list[Listed]


class Deleted(Struct, frozen=True):
    ok: bool
    detail: str


@actuate()
async def teach_start(hands: Hands, args: Starting, recorder: MotionRecorder) -> Report:
    """Let an arm go limp and record a person moving it. Someone must hold it: after 3 s it falls."""
    if args.cameras:
        raise Refusal("teach.cameras", "Teaching records only joints. For video, use record_episode.")
    await asyncio.to_thread(recorder.folder.require_room, args.name)
    recorder.require_idle()
    limbs = [f"{args.arm}_arm", f"{args.arm}_gripper"][: 1 + args.free_gripper]
    draft = TaughtMotion(
        1, args.arm, args.task, args.tags, round(time.time()), args.fps, args.free_gripper, []
    )
    before = recorder.latest
    recording = recorder.latest = Recording(args.name, hands.caller.id, draft)
    try:
        loose = await hands.let_go(limbs, args.seconds)
        if loose is None:
            return Report("accepted", "A dry run: it is allowed. Nothing went limp.")
        recorder.record(recording, loose)
    finally:
        recorder.latest = recording if recording.work else before
    warning = f"Hold the {args.arm} arm. It goes limp in {LIMP_WARNING_S:g} seconds."
    recorder.warn(hands.caller, warning, LIMP_WARNING_S + LIMP_EASING_S)
    free = [key.removesuffix(".pos") for limb in limbs for key in hands.actions.joint_keys(limb)]
    return Started("accepted", f"{warning} teach_stop makes it hold again.", ok=True, free=free, cameras=[])


@inform
async def teach_stop(signs: Signs, args: Stopping, recorder: MotionRecorder) -> Saved:
    """End your recording and save it. The arm then holds where it has been put."""
    it = recorder.latest
    if not (it and it.loose and it.work and (signs.caller.operator or it.owner == signs.caller.id)):
        raise Refusal("teach.idle", "You are not teaching anything. Begin with teach_start.")
    it.keep_still = args.keep_still
    if it.running:
        it.loose.end()
        await asyncio.wait([it.work])
    elif it.saved is None:
        await recorder.save(it)
    return Saved(
        **asdict(it.saved or storage.unusable(it.error or "")),
        saved=it.name if it.saved else None,
        recorded_frames=len(it.poses),
        detail=f"{it.error or f'Saved `{it.name}`.'} {it.ending}".strip(),
    )


@sense
async def teach_status(senses: Senses, args: Arguments, recorder: MotionRecorder) -> Progress:
    """Whether an arm is being taught, and how far that has got."""
    it = recorder.latest
    if it is None:
        return Progress(False, False, 0, None, 0.0, None)
    elapsed_s = round(it.times_s[-1] - it.times_s[0], 2) if it.times_s else 0.0
    limp = it.running and bool(it.poses)
    return Progress(it.running, limp, len(it.poses), it.draft.arm, elapsed_s, it.name, it.error)


@sense
async def teach_list(senses: Senses, args: Arguments, recorder: MotionRecorder) -> Listing:
    """The motions that have been taught by hand."""

    def listed(name: str) -> Listed:
        try:
            motion = recorder.folder.load(name)
        except Refusal as refusal:
            return Listed(**asdict(storage.unusable(refusal.detail)), name=name)
        about = {key: getattr(motion, key) for key in ("task", "tags", "arm", "created_at", "fps")}
        return Listed(**asdict(storage.judge(motion)), name=name, **about)

    with recorder.reading.counting(senses.caller.id):
        return Listing(True, await asyncio.to_thread(lambda: list(map(listed, recorder.folder.names()))))


@inform
async def teach_delete(signs: Signs, args: Named, recorder: MotionRecorder) -> Deleted:
    """Delete a taught motion, whoever taught it."""
    await asyncio.to_thread(recorder.folder.delete, args.name)
    return Deleted(True, f"Deleted `{args.name}`.")


@actuate()
async def teach_replay(hands: Hands, args: Replaying, recorder: MotionRecorder) -> Report:
    """Go to a taught motion's first pose and play it, slowed wherever the grant asks for that."""
    grant, actions = hands.caller.grant, hands.actions
    with recorder.reading.counting(hands.caller.id):
        motion = await asyncio.to_thread(recorder.folder.load, args.name)
        arm = args.arm or motion.arm
        await asyncio.to_thread(
            actions.require_granted, grant, hands.snapshot(), arm, motion.frames, motion.gripper
        )
    limbs = [f"{arm}_arm", f"{arm}_gripper"][: 1 + motion.gripper]
    if hands.begin(limbs):
        return Report("accepted", "A dry run: every frame is inside the grant. Nothing moved.")
    try:
        async with hands.streaming():
            return await _play(hands, recorder, motion, arm, limbs, args.speed)
    except Refusal as refusal:
        return Report("killed", refusal.detail, refusal.code)


async def _play(
    hands: Hands, recorder: MotionRecorder, motion: TaughtMotion, arm: str, limbs: list[str], speed: float
) -> Report:
    """Its clock waits for the arm, so the path is kept where the pace cannot be."""
    keys = [key for limb in limbs for key in hands.actions.joint_keys(limb)]
    at_s, sent, last_s = 0.0, 0, hands.snapshot().time_s
    moved_s, moved_to = last_s, motion.at(0.0)
    while True:
        pose = motion.at(at_s)
        limits = (await hands.apply(dict(zip(keys, pose, strict=False)))).limits or {}
        await recorder.next_snapshot()
        now, sent, code = hands.snapshot(), sent + 1, limits.get(limbs[0])
        seen = now.arms[arm]
        here = (*to_degrees(seen.joints_rad, seen.offsets_rad), seen.gripper_percent)
        *offs_deg, jaw_off = (abs(a - b) for a, b in zip(here, pose, strict=True))
        off_deg, over = max(offs_deg), at_s >= motion.duration_s
        most_deg = _ARRIVED_DEG if over else _BEHIND_DEG if at_s else _STARTED_DEG
        jaw_along = (
            not motion.gripper or seen.grip == "held" or jaw_off <= (_JAW_ARRIVED if over else _JAW_BEHIND)
        )
        along = seen.fresh and off_deg <= most_deg and jaw_along
        if along and over:
            detail = f"Replayed. The {arm} arm is {off_deg:.1f} degrees from the last frame."
            return Replayed("reached", detail, frames_sent=sent)
        if along or math.dist(here, moved_to) > _STUCK_DEG:
            moved_s, moved_to = now.time_s, here
        if code in _MET or now.time_s - moved_s > _STUCK_S:
            detail = f"The {arm} arm got no further than {at_s:.1f} s in. Clear its way, or teach it again."
            return Replayed("stalled", detail, code or "arm.stalled", frames_sent=sent)
        if along:
            at_s = min(motion.duration_s, at_s + speed * min(now.time_s - last_s, 0.1))
        last_s = now.time_s


SKILLS = (teach_start, teach_stop, teach_status, teach_list, teach_delete, teach_replay)
