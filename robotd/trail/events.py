"""What a trail holds. This is a stored format: a field may be added with a default, never changed.

Angles are radians. `t` and `expires_s` are seconds on the monotonic clock of that boot.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Literal

from msgspec import Struct

from firmware_limits.latch import State
from robotd.body.description import Description
from robotd.common.features import available, part
from robotd.envelope.grant import Grant

VERSION = 1

Numbers = tuple[float, ...]
Arguments = dict[str, Any]


class Part(Struct, frozen=True, omit_defaults=True):
    pass


class Actor(Part, frozen=True):
    """A caller. Its token's events, and those of tokens below it, name it by this `id`."""

    id: str
    operator: bool = False
    expires_s: float | None = None


class Spent(Part, frozen=True):
    """A caller's totals so far. A decision gives only those that its call adds to."""

    commands: int = 0
    seconds: float = 0.0
    cents: int = 0
    api_calls: int = 0


class Sample(Part, frozen=True):
    """One measurement. What was stale, unknown or beside the point is left out."""

    t: float
    arms: dict[str, Numbers] = {}  # five joints and the jaw
    head: tuple[float, float] | None = None
    pose: tuple[float, float, float] | None = None
    doubt_m: float = 0.0
    base_mps: float = 0.0


class Applied(Part, frozen=True):
    """The motion that control was given, after clamps.

    `target` is an arm's five joints, a jaw's angle, (pan, tilt), (x, y), or a stream's (vx, vy, omega).
    `via` is an arm's path, thinned: a time, then five joints. With a `mode` there is neither: the limb
    follows streamed targets, or is limp.
    """

    kind: Literal["arm", "gripper", "head", "base", "stream"]
    target: Numbers
    arm: str = ""
    via: tuple[Numbers, ...] = ()
    speed: float = 0.0
    force_n: float = 0.0
    mode: Literal["", "follow", "limp"] = ""


class Base(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    pass


class Started(Base, frozen=True, tag="start"):
    robotd: str
    robot: Description
    ceiling: Grant


class Reloaded(Base, frozen=True, tag="reload"):
    """The owner changed the grants. Motions that were decided earlier brake under the old ones."""

    ceiling: Grant
    local_grant: Grant | None = None


class Segment(Base, frozen=True, tag="segment"):
    """Opens each file. `oldest` is the first file that rotation has kept."""

    version: int
    number: int
    oldest: int
    previous: str
    key: str
    robot: Description
    ceiling: Grant
    state: State | None = None


class Checkpoint(Base, frozen=True, tag="checkpoint"):
    reason: str
    signature: str


class Rotated(Base, frozen=True, tag="rotated", kw_only=True):
    """Stands where rotation dropped the events from `first` on, with the last one's number, hash and times.

    `file` is the last file whose opening was among them: what is left of that file now follows here.
    """

    first: int
    file: int = 0
    signature: str


class Recovered(Base, frozen=True, tag="recovered"):
    """What was found at start: the bytes of an unfinished write, or a file that was left as evidence."""

    torn_bytes: int = 0
    damaged: str = ""


class Lost(Base, frozen=True, tag="lost"):
    """Events that did not fit in memory while the disk was failing."""

    count: int


class Granted(Base, frozen=True, tag="grant"):
    digest: str
    grant: Grant


class Decision(Base, frozen=True, tag="decision"):
    """A motion was allowed, or a stream opened. `step` counts the motions of one call from 0."""

    action: int
    actor: Actor
    grant: str
    skill: str
    args: Arguments
    verdict: Literal["allowed", "clamped"]
    applied: Applied
    start: Sample
    clamped: dict[str, tuple[float, float, str]] = {}  # requested, applied, and whose limit
    spent: Spent | None = None
    approval: str | None = None
    step: int = 0


class Outcome(Base, frozen=True, tag="outcome"):
    """Forces are estimates: `force_n` at the end, and `peak_force_n` the most on the way."""

    action: int
    outcome: str
    end: Sample
    path: tuple[Sample, ...] = ()
    code: str | None = None
    detail: str = ""
    grip: str | None = None
    force_n: float = 0.0
    peak_force_n: float = 0.0


class Streamed(Base, frozen=True, tag="stream"):
    """A second of a stream: the most that was applied, when it was last commanded, and where it went."""

    action: int
    commands: int
    clamped: int
    top_mps: float
    top_radps: float
    commanded_t: float
    path: tuple[Sample, ...]
    refused: dict[str, int] = {}
    closed: bool = False
    limited: dict[str, int] = {}  # of a limb that follows: how many targets each bound held back


class Called(Base, frozen=True, tag="call"):
    """A skill that starts no motion itself was allowed: a reading, a task or a dry run. No reply is kept."""

    actor: Actor
    grant: str
    skill: str
    args: Arguments = {}
    approval: str | None = None
    dry_run: bool = False
    recipe: str = ""  # its digest, if the skill is one of the owner's


class Refused(Base, frozen=True, tag="refusal"):
    caller: str
    skill: str
    code: str
    detail: str = ""
    args: Arguments = {}


class Concluded(Base, frozen=True, tag="task"):
    """How a task ended. It began with a `call`, and its steps lie between as calls of their own."""

    caller: str
    skill: str
    outcome: str
    code: str | None = None
    detail: str = ""
    args: Arguments = {}


class Paid(Base, frozen=True, tag="paid"):
    """A deed that is no servo's motion was allowed and paid for: a driver's action, a purchase, a lookup.

    `bounded` holds, by the driver's limit, the arguments that it bounds, after clamps, and `measured` what
    the driver's check found for it, such as a price.
    """

    action: int
    actor: Actor
    grant: str
    skill: str
    args: Arguments
    cost: Spent
    approval: str | None = None
    actuates: bool = False
    driver: str = ""
    bounded: dict[str, tuple[float | str, ...]] = {}
    measured: dict[str, float] = {}


class Settled(Base, frozen=True, tag="settled"):
    """How a paid deed ended. One that is `refunded` never began."""

    action: int
    outcome: str
    code: str | None = None
    detail: str = ""
    refunded: bool = False


class StopAsked(Base, frozen=True, tag="stop"):
    caller: str
    how: str = "estop"


class Summary(Base, frozen=True, tag="summary"):
    """Events of a rate-limited kind, too many to write one by one. Rows are caller, skill, code and count."""

    of: str
    since_t: float
    rows: tuple[tuple[str, str, str, int], ...]
    others: int = 0


class StateChanged(Base, frozen=True, tag="state"):
    state: State
    code: str | None = None
    detail: str = ""


class Operated(Base, frozen=True, tag="operator"):
    """Something that the operator did, such as setting the pose."""

    what: str
    args: Arguments = {}


class TokenChanged(Base, frozen=True, tag="token"):
    change: Literal["issued", "revoked", "expired", "rotated"]
    id: str
    by: str = ""
    subject: str = ""
    parent: str | None = None
    grant: str | None = None
    expires_at: float | None = None


class LeaseChanged(Base, frozen=True, tag="lease"):
    change: Literal["taken", "released", "expired", "displaced"]
    limb: str
    holder: str
    by: str = ""


class BudgetChanged(Base, frozen=True, tag="budget"):
    change: Literal["spent", "breached", "renewed"]
    caller: str
    spent: Spent | None = None


class ApprovalChanged(Base, frozen=True, tag="approval"):
    change: Literal["asked", "approved", "refused", "expired", "withdrawn"]
    id: str
    caller: str
    skill: str
    args: Arguments = {}


class Carried(Base, frozen=True, tag="carried"):
    """An event from an earlier file, repeated because the next one refers to it."""

    event: Decision | ApprovalChanged


class FeatureEvent(Base, frozen=True):
    """A feature lists its own kinds as `EVENTS` in its `events.py`.

    A `lasting` kind shares the part of the size cap that routine events cannot crowd out.
    """

    lasting: ClassVar[bool] = True

    def payer(self, payer_of: Callable[[str], str]) -> str:
        """Whose share it is charged to. `payer_of` gives a caller's."""
        raise NotImplementedError

    def words(self) -> str | None:
        """For `robotd trail show`, which otherwise lists the fields."""
        return None


class Unknown(FeatureEvent, frozen=True, tag="unknown"):
    """Never written: it is how an event reads when no feature here has its `kind`."""

    kind: str
    fields: dict[str, Any]


RateLimited = Called | Refused | Concluded | StopAsked
CoreEvent = (
    Started
    | Reloaded
    | Segment
    | Checkpoint
    | Rotated
    | Recovered
    | Lost
    | Granted
    | Decision
    | Outcome
    | Streamed
    | RateLimited
    | Paid
    | Settled
    | Summary
    | StateChanged
    | Operated
    | TokenChanged
    | LeaseChanged
    | BudgetChanged
    | ApprovalChanged
    | Carried
)
Event = CoreEvent | FeatureEvent
CORE_KINDS = tuple(str(kind.__struct_config__.tag) for kind in CoreEvent.__args__)


class Entry(Struct, frozen=True):
    """One line. `at` is Unix time, which on a robot with no clock battery may jump.

    `share` is the part of the size cap that the line is charged to.
    """

    hash: str
    seq: int
    at: float
    t: float
    event: Event
    share: str = ""


def kind_of(event: Event) -> str:
    return str(event.__struct_config__.tag)


@functools.cache
def feature_kinds() -> dict[str, type[FeatureEvent]]:
    """The events of every feature that is installed, whether or not a config loads it."""
    modules = filter(None, (part(feature, "events") for feature in available()))
    return {kind.__struct_config__.tag: kind for module in modules for kind in module.EVENTS}
