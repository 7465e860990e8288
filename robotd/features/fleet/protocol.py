"""What the arbiter and its claimants say to each other (version 1), and the caps that both know."""

from typing import Annotated

from msgspec import Meta, Struct

CLAIM, RELEASE, CHECK = "fleet/claim", "fleet/release", "fleet/check"

CELL_M = 0.25  # Cell [i, j] has its least corner at (i, j) times this, in the floor frame.
# All are choices. The cells are 64 square metres, or a path of about 30 m for an XLeRobot.
MAX_CELLS = 1024
MAX_DURATION_S = 900.0
HORIZON_S = 120.0  # how far ahead a claim may start
MAX_PER_CLAIMANT = 32
MAX_INDEX = 40_000  # 10 km, as for a pose in the config

Cell = tuple[int, int]
_Index = Annotated[int, Meta(ge=-MAX_INDEX, le=MAX_INDEX)]
_Cells = Annotated[tuple[tuple[_Index, _Index], ...], Meta(max_length=MAX_CELLS)]
_Secret = Annotated[str, Meta(min_length=16, max_length=128)]
_Duration = Annotated[float, Meta(ge=1, le=MAX_DURATION_S)]
_Start = Annotated[float, Meta(ge=0, le=HORIZON_S)]
Id = Annotated[str, Meta(pattern=r"^[\w.-]{1,64}$(?!\n)")]
Name = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,48}$(?!\n)")]


class Params(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The claimant is whoever knows `secret`. Its ids are its own."""

    secret: _Secret


class ClaimParams(Params, frozen=True, kw_only=True):
    """`name` and `parked` are only shown to those who are refused."""

    id: Id
    name: Name
    cells: Annotated[_Cells, Meta(min_length=1)]
    duration_s: _Duration
    start_in_s: _Start = 0.0
    parked: bool = False


class ReleaseParams(Params, frozen=True, kw_only=True):
    id: Id


class CheckParams(Params, frozen=True, kw_only=True):
    cells: _Cells = ()
    duration_s: _Duration = 1.0
    start_in_s: _Start = 0.0


class Conflict(Struct, frozen=True):
    """Another claimant's claim that is in the way."""

    name: Name
    parked: bool
    ends_in_s: float


class Claimed(Struct, frozen=True, omit_defaults=True):
    """`taken` are the cells, of those asked for, that the conflicts hold."""

    granted: bool
    code: str | None = None
    detail: str | None = None
    conflicts: tuple[Conflict, ...] = ()
    taken: _Cells = ()


class Released(Struct, frozen=True):
    released: bool


class Checked(Struct, frozen=True):
    """`claims` are the ids of the asker's own."""

    free: bool
    conflicts: tuple[Conflict, ...]
    taken: _Cells
    claims: tuple[Id, ...]
