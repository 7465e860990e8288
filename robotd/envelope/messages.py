"""What the gateway and control say to each other: one msgpack datagram per message.

Angles are true ones in radians, and times are seconds on the system's monotonic clock. A stop travels on a
socket of its own (`robotd.common.processes.stop_message`), so that no queue of intents can delay it.
"""

import math
from typing import Literal

from msgspec import Struct

from firmware_limits.latch import Cause, State
from robotd.body.load import Load, Size

Outcome = Literal["accepted", "reached", "stalled", "timeout", "denied", "killed"]
Grip = Literal["empty", "held", "slipped", "missed"]

MAX_DATAGRAM_BYTES = 1 << 16
STREAM_LIFETIME_S = 0.25
# A limb that has braked for want of targets is kept this much longer, so a slow sender need not start anew.
LINGER_S = 0.5
LAPSED, SLOWED = "stream.lapsed", "stream.speed"
# A limb that is to go limp holds for the first, so that a person can take it, and lets go over the second.
LIMP_WARNING_S, LIMP_EASING_S = 3.0, 2.5


class Message(Struct, frozen=True, tag=True, array_like=True):
    pass


class ArmPath(Message, frozen=True):
    """Five-joint waypoints, each with the time at which full speed would pass it."""

    arm: str
    waypoints: tuple[tuple[float, float, float, float, float], ...]
    times_s: tuple[float, ...]


class GripperMove(Message, frozen=True):
    """Move the jaw with at most this force. A grasp expects to be blocked; any other move does not."""

    arm: str
    jaw_rad: float
    force_n: float
    grasp: bool
    seen: Size | None = None  # of what it is to hold


class HeadMove(Message, frozen=True):
    pan_rad: float
    tilt_rad: float
    speed_radps: float


class DriveTo(Message, frozen=True):
    """Turn, drive straight (backwards if `reverse`), then turn to `heading` if there is one."""

    x: float
    y: float
    heading: float | None
    speed_mps: float
    reverse: bool


class DriveVelocity(Message, frozen=True):
    """A streamed command. It is answered at once, and lapses by itself.

    With `slide`, whatever part of it is allowed is applied, where the whole would be refused.
    """

    vx: float
    vy: float
    omega: float
    slide: bool = False


class Follow(Message, frozen=True):
    """An arm, a gripper or the head follows its owner's `Aim`s until they stop. The force is a gripper's."""

    limb: str
    force_n: float = 0.0


class Limp(Message, frozen=True):
    """An arm or a gripper lets go until the motion is ended, and then holds where it has been put."""

    limb: str


Motion = ArmPath | GripperMove | HeadMove | DriveTo | DriveVelocity | Follow | Limp


def limb_of(motion: Motion) -> str:
    """The limb that a motion occupies: `left_arm`, `left_gripper`, `head`, `base` and so on."""
    if isinstance(motion, ArmPath):
        return f"{motion.arm}_arm"
    if isinstance(motion, GripperMove):
        return f"{motion.arm}_gripper"
    if isinstance(motion, Follow | Limp):
        return motion.limb
    return "head" if isinstance(motion, HeadMove) else "base"


class Start(Message, frozen=True):
    """Begin a motion. Exactly one `Result` with this id follows, once the limb is at rest.

    An arm or the head must be idle: cancel its motion, await that result, then plan afresh.
    A base or gripper motion replaces the one under way, which ends `killed`.
    """

    id: int
    epoch: int  # from the snapshot that the motion was planned on
    owner: str
    grant: bytes  # the caller's Grant as msgpack; control intersects it with its own ceiling
    motion: Motion
    deadline_s: float  # the motion ends `timeout` here; a stream lapses here
    operator: bool = False
    expires_s: float | None = None  # the caller's authority ends here, and the motion `killed`


class Aim(Message, frozen=True):
    """Targets, by limb, for the owner's `Follow` motions. None leaves a joint's target as it was."""

    id: int
    owner: str
    targets: dict[str, tuple[float | None, ...]]
    until_s: float  # they lapse here, or sooner if that is more than a stream's lifetime away


class Cancel(Message, frozen=True):
    """Brake the owner's motions, or only the one with id `motion`; each ends `killed` with this code."""

    id: int
    owner: str
    motion: int | None
    code: str
    detail: str


class Enable(Message, frozen=True):
    id: int
    epoch: int


class Disable(Message, frozen=True):
    """It always disables. The release is refused unless `epoch` is still the robot's."""

    id: int
    release: bool
    epoch: int | None = None


class Reset(Message, frozen=True):
    id: int
    epoch: int


class Pose(Struct, frozen=True):
    """Odometry, with the encoder ticks it was taken at, so that a new process can carry it on."""

    x: float = 0.0
    y: float = 0.0
    heading: float = 0.0
    known: bool = False
    uncertainty_m: float = 0.0
    uncertainty_rad: float = 0.0
    wheel_ticks: tuple[int, ...] = ()


class SetPose(Message, frozen=True):
    """With `replaces`, it is taken only if that is still the pose."""

    id: int
    x: float
    y: float
    heading: float
    uncertainty_m: float = 0.0
    uncertainty_rad: float = 0.0
    known: bool = True
    replaces: Pose | None = None


class Ping(Message, frozen=True):
    """Sent by the gateway's event loop every `robotd.common.processes.PING_PERIOD_S`. Never answered."""

    pid: int
    heard_s: float = math.inf  # every stop that had reached the computer by then has been passed on


Intent = Start | Aim | Cancel | Enable | Disable | Reset | SetPose | Ping


class Result(Message, frozen=True):
    """The answer to an intent or a stop. Other than motions, they end `reached` or `denied`.

    A snapshot at least as new as the result is always sent just before it.
    """

    id: int
    outcome: Outcome
    detail: str
    code: str | None = None
    grip: Grip | None = None
    # For streamed commands, by limb: where it now heads (or the base's velocity), and what held it back.
    applied: dict[str, tuple[float, ...]] | None = None
    limits: dict[str, str] | None = None


class ServoView(Struct, frozen=True):
    """The last accepted reading. With `age_s` None too little has been heard of it, and the rest is 0.

    Its voltage, temperature and faults are filtered.
    """

    bus: str
    id: int
    age_s: float | None
    position_ticks: int
    speed_ticks_per_s: int
    load_pct: float
    voltage_v: float
    temperature_c: int
    current_a: float
    torque: bool
    effort_limit_pct: float
    faults: tuple[str, ...]
    # From its settings, which are read less often: None until they have been.
    firmware: str | None = None
    multi_turn: bool | None = None
    homing_offset: int | None = None
    supply_range_v: tuple[float, float] | None = None
    variant: str | None = None


class ArmView(Struct, frozen=True):
    """Six values per tuple: five joints, then the jaw. Measured values hold only while `fresh`."""

    fresh: bool
    joints_rad: tuple[float, ...]
    speeds_radps: tuple[float, ...]
    reference_rad: tuple[float, ...]  # where control wants the arm; a path starts here
    gripper_percent: float
    gripper_percent_per_s: float
    grip: Grip
    estimated_force_n: float
    estimated_grip_force_n: float
    load: Load | None = None  # what the envelope takes it to hold
    offsets_rad: tuple[float, ...] = (0.0,) * 5  # each joint's true angle, less LeRobot's
    doubt_m: float = 0.0  # how far the doubt in its zeros may put the gripper from where it is thought to be
    roll_known: bool = True


class HeadView(Struct, frozen=True):
    fresh: bool
    pan_rad: float
    tilt_rad: float
    offsets_rad: tuple[float, ...] = (0.0, 0.0)  # each true angle, less LeRobot's


class BaseView(Struct, frozen=True):
    fresh: bool
    vx: float
    vy: float
    omega: float
    moving: bool  # commanded to, or measured to
    top_speed_mps: float  # what the floors, the supply and the arms' reach allow just now
    top_turn_radps: float


class Commands(Struct, frozen=True, array_like=True, gc=False):
    """What control asks of the limbs, after every limit. Arms and wheels are in the description's order."""

    arms_rad: list[tuple[float, ...]]
    jaws_rad: list[float]
    head_ticks: list[int]
    wheels_ticks_per_s: tuple[float, ...]  # empty at rest


class Sample(Struct, frozen=True, array_like=True, gc=False):
    """One tick. `readings` has each motor's position in ticks, or a wheel's speed. None was not heard."""

    time_s: float
    readings: list[int | None]
    commands: Commands | None  # only while enabled


class BusView(Struct, frozen=True):
    connected: bool
    reads: int
    missed_replies: int
    corrupt_replies: int
    stray_bytes: int
    echoes: int
    latency_s: float | None = None  # what USB adds to a read; None until one has been answered


class LoopView(Struct, frozen=True):
    """Counts since this control process started."""

    rate_hz: int
    ticks: int
    late_ticks: int
    realtime: bool
    cpu_s: float
    lateness_s: float
    lateness_counts: tuple[int, ...]  # one per LATENESS_BUCKETS_S, then one for all later


LATENESS_BUCKETS_S = (50e-6, 100e-6, 200e-6, 300e-6, 500e-6, 750e-6, 1e-3, 2e-3, 5e-3, 10e-3, 20e-3, 0.1)


class Snapshot(Message, frozen=True):
    """The robot's state, sent 20 times a second and whenever it matters."""

    time_s: float
    state: State
    cause: Cause | None
    epoch: int
    surveyed: bool  # every servo has been asked at least once, so `problem` can be trusted
    problem: Cause | None  # why enabling would fail just now
    unconfirmed: tuple[str, ...]  # servos that are silent, or still moving after their time to brake
    busy: dict[str, str]  # limb to the owner of its motion
    servos: dict[str, ServoView]
    rejected_readings: int
    arms: dict[str, ArmView]
    head: HeadView | None
    base: BaseView | None
    pose: Pose
    pid: int = 0
    loop: LoopView | None = None
    buses: dict[str, BusView] = {}
    samples: tuple[Sample, ...] = ()  # of each tick since the last snapshot
    settling: tuple[str, ...] = ()  # servos that are heard braking, or have not been read since the stop
    denied: dict[str, Cause] = {}  # the limbs whose calibration does not let them move


Event = Result | Snapshot
