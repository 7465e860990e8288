"""A grant: what a caller may do. Whatever it does not name is denied."""

from typing import Literal

import msgspec

Box = tuple[float, float, float, float, float, float]  # x0, y0, z0, x1, y1, z1, ends included
Area = tuple[float, float, float, float]  # x0, y0, x1, y1
Range = tuple[float, float]

EVERY_SKILL = "*"
MAX_DRIVERS = 16  # a choice: each is two processes
GENTLE_DPS = 60.0  # half the gentle floor, which leaves room for the sag correction on top
BRISKEST_DPS = 220.0  # a grant of more acts as this


class ArmGrant(msgspec.Struct, frozen=True, omit_defaults=True):
    """`workspace_m` bounds the gripper frame, in the arm's own base frame. The jaw has the joints' speed."""

    workspace_m: Box
    max_velocity_mps: float
    max_force_n: float
    max_joint_speed_dps: float = GENTLE_DPS


class BaseGrant(msgspec.Struct, frozen=True, omit_defaults=True):
    floor_area_m: Area
    max_speed_mps: float
    require_claims: bool = False


class HeadGrant(msgspec.Struct, frozen=True):
    pan_deg: Range
    tilt_deg: Range
    max_speed_dps: float


class KeepOut(msgspec.Struct, frozen=True):
    name: str
    frame: Literal["robot", "floor"]
    box_m: Box


class DriverLimit(msgspec.Struct, frozen=True, omit_defaults=True):
    """A range has both ends, a maximum only `high`, and a list only `names`."""

    low: float | None = None
    high: float | None = None
    names: frozenset[str] | None = None

    @property
    def kind(self) -> Literal["range", "max", "names"]:
        return "names" if self.high is None else "max" if self.low is None else "range"


class Budget(msgspec.Struct, frozen=True, omit_defaults=True):
    """None is no limit; zero allows nothing."""

    wall_clock_secs: float | None = None
    max_commands: int | None = None
    max_money_cents: int | None = None
    max_api_calls: int | None = None


class Grant(msgspec.Struct, frozen=True):
    """`grippers` holds each one's greatest grip in newtons.

    `approval` names the skills that need a person's yes, and `not_enforced` the capsule's sandbox keys.
    """

    name: str
    skills: frozenset[str] = frozenset()
    arms: dict[str, ArmGrant] = {}
    grippers: dict[str, float] = {}
    base: BaseGrant | None = None
    head: HeadGrant | None = None
    keep_out: tuple[KeepOut, ...] = ()
    budget: Budget | None = None
    approval: frozenset[str] = frozenset()
    not_enforced: tuple[str, ...] = ()
    drivers: dict[str, dict[str, DriverLimit]] = {}  # a number that it leaves out is the manifest's

    def allows(self, skill: str) -> bool:
        return skill in self.skills or EVERY_SKILL in self.skills

    def needs_approval(self, skill: str) -> bool:
        return skill in self.approval or EVERY_SKILL in self.approval
