"""What the client returns. Fields that a newer daemon adds are ignored."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from robotd.client.errors import NotReached, Unreachable

Json = dict[str, Any]
State = Literal["disabled", "enabled", "stopped"]
Outcome = Literal["accepted", "reached", "stalled", "timeout", "denied", "killed"]
Grip = Literal["empty", "held", "slipped", "missed"]


@dataclass(frozen=True)
class _Reply:
    @classmethod
    def from_json(cls, reply: Json) -> Self:
        try:
            return cls(**{item.name: reply[item.name] for item in fields(cls) if item.name in reply})
        except TypeError:
            raise Unreachable("client.reply", f"The reply is not robotd's {cls.__name__}.") from None


@dataclass(frozen=True)
class Clamp(_Reply):
    requested: float
    applied: float
    limit: str


@dataclass(frozen=True)
class Result(_Reply):
    """How an action ended. It is true only if `reached` or `accepted`."""

    outcome: Outcome
    detail: str
    code: str | None = None
    clamped: dict[str, Clamp] = field(default_factory=dict)
    grip: Grip | None = None
    job: str | None = None
    arm: str | None = None
    world: dict[str, float] | None = None
    applied: dict[str, float] = field(default_factory=dict)
    limits: dict[str, str] = field(default_factory=dict)
    dry_run: bool = False
    expected_s: float | None = None
    needs_approval: bool = False
    doubt_mm: int | None = None

    @classmethod
    def from_json(cls, reply: Json) -> Self:
        clamped = {name: Clamp.from_json(clamp) for name, clamp in reply.get("clamped", {}).items()}
        return super().from_json(reply | {"clamped": clamped})

    @property
    def ok(self) -> bool:
        return self.outcome in ("reached", "accepted")

    def __bool__(self) -> bool:
        return self.ok

    def check(self) -> Self:
        """Raises NotReached unless `ok`."""
        if not self.ok:
            raise NotReached(self.code or self.outcome, self.detail)
        return self


@dataclass(frozen=True)
class Issued(_Reply):
    """`narrowed` names what came out smaller than was asked: `grant`, `ttl_s`, both or neither."""

    id: str
    token: str = field(repr=False)
    expires_in_s: float
    narrowed: list[str]


@dataclass(frozen=True)
class Health(_Reply):
    """`unconfirmed` names the servos that should be at rest and may not be. If it has any, cut the power."""

    ok: bool
    state: State
    unconfirmed: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Joints(_Reply):
    """Degrees and degrees a second; the gripper, last, runs from 0 to 100."""

    names: list[str]
    positions: list[float]
    velocities: list[float]


@dataclass(frozen=True)
class ArmPose(_Reply):
    """Metres in the arm's own base frame, and degrees."""

    x: float
    y: float
    z: float
    pitch: float
    roll: float
    gripper: float
    grip: Grip
    estimated_force_n: float
    estimated_grip_force_n: float
    doubt_mm: int | None = None
    roll_known: bool | None = None


@dataclass(frozen=True)
class BasePose(_Reply):
    """Metres and radians in the floor frame; velocity in the robot's."""

    x: float
    y: float
    heading: float
    uncertainty_m: float
    uncertainty_rad: float
    vx: float
    vy: float
    omega: float
    moving: bool
