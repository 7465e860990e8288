"""Everything that the tick remembers, is told and decides. All of it can be encoded with msgspec."""

from dataclasses import dataclass

from msgspec import Struct, field

from firmware_limits.filter import Memory
from firmware_limits.latch import Cause, Latch
from firmware_limits.motor import FULL_DUTY, TWELVE_VOLT, Variant
from firmware_limits.noise import Steady
from firmware_limits.registers import Feedback
from robotd.body.load import Load
from robotd.body.vectors import Joints
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Grip, Intent, Outcome, Pose, Result, Start, limb_of
from robotd.envelope.robot import Robot


@dataclass(slots=True, kw_only=True)
class Servo:
    """What control believes of a servo. The filter has a memory of its own, and trusts none of this."""

    name: str
    bus: str
    id: int
    wheel: bool
    travel: tuple[int, int] = (0, 4095)  # calibrated
    allowed: tuple[int, int] = (0, 4095)  # inside the travel
    variant: Variant = TWELVE_VOLT
    power_up_effort: int = FULL_DUTY
    live: bool = False  # read on this tick, holding torque, and not restarted since it was set up
    position: int = 0
    speed: int = 0
    steady: Steady = Steady()  # noqa: RUF009 (it is immutable)
    voltage_v: float = 12.0  # the last steady one that was in range
    temperature_c: int = 0
    hot: bool = False  # at the heat floor
    # As the filter last told it:
    goal: int = 0
    step: int = 0
    goal_speed: int = 0
    effort: int = 0
    feedback: Feedback | None = None  # the last accepted
    read_at_s: float = 0.0
    heard_after_s: float = 0.0  # the last reply, accepted or not, was sampled after this
    fresh: bool = False  # accepted on this tick
    silent_s: float = 0.0  # time that the loop has run since then; a pause of the machine is not counted
    refused_position: int | None = None  # of the last reply, if that could not be true
    settings: bytes | None = None  # registers 0 to 39
    profiled: bytes | None = None  # the same, as verified when the servo was set up
    acceleration: int = 0  # register 41, likewise
    audit_retries: int = 0  # how many more times its settings are asked for, should the reply be lost
    recent_efforts: tuple[int, ...] = ()  # what register 48 may hold if nobody else has written it
    supply_v: tuple[float, float] = (4.0, 14.0)  # the widest, until its settings have been read
    hold_sag: int | None = None  # a hold is still to be written, with this lead
    hold_sent: bool = False
    hold_effort: float | None = None  # the effort is still to be eased, to no less than this
    rested_at: int | None = None  # where a joint came to rest
    release_s: float | None = None  # time left in which to let go
    loose: bool = False  # has no torque while the robot is enabled, so that a hand can move it

    @property
    def surveyed(self) -> bool:
        """Whether its settings, heat and supply are all known."""
        return self.settings is not None and self.steady.known


class Trend(Struct):
    """How a brisk stream's targets have lately moved, on their sender's clock."""

    last: Joints  # between the last two
    velocity: Joints  # as much of that as the two before bear out
    haste: Joints  # the hardest that each has lately accelerated
    run_up: Joints  # how much further each should go, for having gathered its speed over so far
    until_s: float  # of the last target. Its sender set that, so the network's delays are not in it
    lifetime_s: float  # the most that a target had left as it came, which was one that came at once


class Track(Struct):
    """A limb that follows streamed targets."""

    target: Joints  # as asked
    aim: Joints  # as much of it as the limits allow
    setpoint: Joints  # glides to the aim, in the time that usually passes between two targets
    position: Joints
    velocity: Joints
    heard_s: float
    until_s: float
    span_s: float = 0.0
    glide_s: float = 0.0
    limit: str | None = None  # the code of what keeps the aim from the target
    reach: float = 1.0  # the share of its usual distance at which an arm's aim is sought
    age: int = 1 << 10  # of an arm's aim, in ticks
    brisk_radps2: float = 0.0  # its acceleration, if the grant lets it be brisk
    trend: Trend | None = None


class Touch(Struct):
    """Where a streamed gripper met something, and which way its target lay."""

    at_m: tuple[float, float, float]
    along: Joints
    until_s: float


class Job(Struct):
    """A motion under way. Once it has an `ending` it brakes, and reports when it is at rest."""

    start: Start
    ending: tuple[Outcome, str | None, str] | None = None
    answered: bool = False  # a stream is answered when it begins
    progress_s: float = 0.0
    rate: float = 0.0
    settling_s: float = 0.0
    lagging_s: float = 0.0
    track: Track | None = None
    limp: bool = False


class Friction(Struct):
    """A limb's dry friction, as a multiple of the published figure."""

    scale: float = 1.0
    measured_s: float = 0.0


class JointModel(Struct, array_like=True):
    """What changes slowly about one joint. Torques are toward a greater tick, and duties in 0.1%."""

    weight_nm: float
    nm_per_duty: float
    drag_nm_per_tick: float  # per tick/s
    force_per_nm: tuple[float, float, float]
    sag_rad: float  # the lead that holds the weight
    still_effort: float
    moving_effort: float
    effort_per_rad: float  # per radian moved in one tick
    resting_effort: float = 0.0
    dry_nm: float = 0.0
    most_dry_nm: float = 0.0  # that it could have, for all that has been measured
    stuck_rad: float = 0.0  # the joint stays put while its lead is this near to the one for its load
    sign: float = 1.0  # of a radian, in ticks


class ArmState(Struct):
    reference: Joints = (0.0,) * 5
    tip_m: tuple[float, float, float] = (0.0, 0.0, 0.0)  # the reference's, while it moves
    ahead: Joints = (0.0,) * 5  # where the reference would come to rest if it braked now
    recent: list[Joints] = []  # the last few references, oldest first
    behind: Joints = (0.0,) * 5  # where each joint should be by now, less where it is
    learned: list[float] = []  # lead that gravity's model does not explain: a payload, model error
    unloaded: list[float] = field(default_factory=lambda: [0.0] * 5)  # `learned` without any contact
    assist: list[float] = field(default_factory=lambda: [0.0] * 5)  # lead against friction
    lead: list[float] = []  # goal minus reference
    friction: Friction = field(default_factory=Friction)
    turned_at: list[int] = field(default_factory=lambda: [0] * 4)  # where each joint was last seen to turn
    pushed_nm: list[float] = field(default_factory=lambda: [0.0] * 4)  # what was then pushing it back
    still_s: float = 0.0  # since the reference last moved, or the arm was disturbed
    resting_s: float | None = None  # since it was left to its gears' friction
    gravity_nm: Joints = (0.0,) * 5
    columns: tuple[tuple[float, float, float], ...] = ()  # of the gripper's Jacobian
    models: list[JointModel] = []
    model_age: int = 0
    force: tuple[float, float, float] = (0.0, 0.0, 0.0)
    force_n: float = 0.0
    max_force_n: float = 0.0
    grant: bytes | None = None  # of the latest motion; it bounds the arm's goals while it rests, too
    allowance: dict[str, float] = {}  # how far outside each bound the motion began
    goal_allowance: dict[str, float] = {}
    cut_by: str | None = None  # the bound that last left no room for its lead
    cut_s: float = 0.0
    held_allowance: dict[str, float] = {}  # for what is held; it lasts from one motion to the next
    unfinished_ways_back: int = 0
    yielding_s: float = 0.0
    touched: Touch | None = None
    skipped: int = 0
    brisk: bool = False  # its last motion was
    slack: list[float] = field(default_factory=lambda: [0.0] * 5)  # by which speed may put it off its path
    speeds: list[float] = field(default_factory=lambda: [0.0] * 5)  # smoothed, in tick/s
    swing_nm: list[float] = field(default_factory=lambda: [0.0] * 5)  # what its inertia may be taking
    lost: bool = False  # its zeros are in such doubt that its pose is not known
    job: Job | None = None


class GripperState(Struct):
    reference: float = 0.0
    force_n: float | None = None  # None until first commanded: the grip that was found is kept
    grip: Grip = "empty"
    held_at: float = 0.0
    load: Load | None = None
    speed: int = 0  # on the last tick
    closing_radps: float = 0.0  # the fastest since it began to close, if that is brisk
    loosening_s: float = 0.0  # time left in which a grip that is too firm may push the jaw back
    friction: Friction = field(default_factory=Friction)
    allowance: dict[str, float] = {}
    job: Job | None = None


class HeadState(Struct):
    origin: Joints = (0.0, 0.0)
    lead: Joints = (0.0, 0.0)  # against friction, at the end of a move
    job: Job | None = None
    rested_s: float = 0.0


class Doubt(Struct):
    """The wheels have met more than the floor should cost, and try the other way to see what it is."""

    held: str | None  # the wheel that is held back; None if they all turn
    along: tuple[float, ...]  # the wheel speeds that met it
    trial_n: float  # the force that the other way gets
    floor_n: float  # what the floor must cost if that is too little
    furthest: list[int]  # each wheel's position, before it turned back
    age_s: float = 0.0
    struck: bool = False  # they lost speed suddenly, as they also do when the cart rocks
    crept: float | None = None  # the speed that held wheels had left, in tick/s


class BaseState(Struct):
    wheels: tuple[float, ...] = ()  # commanded, tick/s
    paces: list[float] = []  # measured and smoothed
    lately: list[float] = []  # the wheels' speeds added up, on each of the last ticks
    watched_s: float = -1.0
    phase: int = 0
    push_n: float = 0.0
    rolling_n: float | None = None  # what the floor has lately cost
    blocked_s: float = 0.0
    slipping_s: float = 0.0
    doubt: Doubt | None = None
    wary_m: float = 0.0  # left to creep, past where it seemed to strike something
    relax_s: float = 0.0
    retreat: tuple[float, ...] = ()  # the wheel speeds that back off from a stall
    stalled_along: tuple[float, ...] = ()  # the wheel speeds that last stalled
    stalled_until_s: float = 0.0
    skipped: int = 0
    job: Job | None = None


class Enabling(Struct):
    id: int
    epoch: int
    step: str = "survey"
    elapsed_s: float = 0.0
    unaudited: list[str] = []
    writes: dict[str, list[tuple[int, list[str]]]] = {}  # by bus: registers still to set, and whose
    energised_at: dict[str, int] = {}


class State(Struct):
    latch: Latch
    now_s: float
    servos: dict[str, Servo]
    arms: dict[str, ArmState]
    grippers: dict[str, GripperState]
    pose: Pose
    pose_slack_ticks: int  # how far a wheel may have turned unseen before the first reading
    head: HeadState = field(default_factory=HeadState)
    base: BaseState = field(default_factory=BaseState)
    ticks: int = 0
    read_at_s: float = 0.0  # of the last full tick
    odometry_at_s: float | None = None
    halted_s: float = 0.0  # time since the robot was last enabled
    stop_asked_s: float = 0.0  # only a later reading can confirm a stop
    late_debt_s: float = 0.0
    gateway_pid: int = 0
    gateway_quiet_s: float = 0.0
    guardian_quiet_s: float = 0.0
    lost_buses: tuple[str, ...] = ()
    rejected_readings: int = 0
    doubted: str | None = None  # its position jumped on this tick, so its offset is read next
    resetting: tuple[str, ...] = ()  # as the filter last said: wheels that are limp to forget their turns
    astray: tuple[str, ...] = ()  # and those that have not followed their lead
    enabling: Enabling | None = None
    releasing: list[int] = []  # ids of the requests that wait for it
    held: Cause | None = None
    slow: Cause | None = None
    ceiling: Grant | None = None  # None stands for the config's
    next_ceiling: Grant | None = None  # takes over once every motion has ended
    filter_memory: Memory = {}  # kept here between ticks, so that a recording has it

    @property
    def surveyed(self) -> bool:
        """Whether every servo has had its chance to answer."""
        return all(servo.surveyed or servo.silent_s >= 0.1 for servo in self.servos.values())

    def limbs(self) -> list[ArmState | GripperState | HeadState | BaseState]:
        return [*self.arms.values(), *self.grippers.values(), self.head, self.base]

    def jobs(self) -> dict[str, Job]:
        """Every motion under way, by limb."""
        return {limb_of(limb.job.start.motion): limb.job for limb in self.limbs() if limb.job}


class Stop(Struct, frozen=True):
    code: str
    detail: str
    id: int = 0


class Inputs(Struct, frozen=True):
    """Without `feedback` this is no full tick: a stop has woken the loop between two of them."""

    now_s: float
    feedback: dict[str, dict[int, Feedback]] | None = None
    settings: dict[str, dict[int, bytes]] = {}
    stops: list[Stop] = []
    intents: list[Intent] = []
    guardian_heard: bool = True
    lost_buses: tuple[str, ...] = ()
    held: Cause | None = None  # a hardware stop that is still in force
    ceiling: Grant | None = None  # a new one, from the guardian
    slow: Cause | None = None  # an adapter's latency leaves no room for a tick


class Outputs(Struct, frozen=True):
    packets: dict[str, bytes]  # at most one write per bus
    audit: dict[str, int]  # per bus, the servo whose settings to read before the next tick
    results: list[Result]


def initial_state(robot: Robot, now_s: float, cause: Cause | None, pose: Pose, slack_ticks: int) -> State:
    # Starting the epoch from the clock voids whatever was sent to an earlier control process.
    latch = Latch(epoch=int(now_s * 1e6))
    if cause:
        latch.stop(cause)
    servos = {
        name: Servo(name=name, bus=motor.bus, id=motor.id, wheel=motor.role == "wheel")
        for name, motor in robot.motors.items()
    }
    for name, servo in servos.items():
        servo.travel, servo.allowed = robot.ranges(name)
    if robot.drive is None and not pose.known:
        pose = Pose(known=True)  # a robot that cannot drive stands at the origin of its own floor
    return State(
        latch=latch,
        now_s=now_s,
        read_at_s=now_s,
        servos=servos,
        arms={name: ArmState() for name in robot.body.arms},
        grippers={name: GripperState() for name in robot.body.arms},
        pose=pose,
        pose_slack_ticks=slack_ticks,
        ceiling=robot.config.grant,
    )
