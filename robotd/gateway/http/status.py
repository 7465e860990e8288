"""The replies of `/health` and `/state`."""

import os
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from firmware_limits.latch import Cause, State
from robotd import __version__
from robotd.authority.identity import Caller
from robotd.dispatch.battery import Battery
from robotd.dispatch.ports import NO_CONTROL
from robotd.dispatch.replies import Reply, as_reply
from robotd.envelope.messages import LATENESS_BUCKETS_S, BusView, LoopView, Pose, ServoView, Snapshot
from robotd.gateway.http.exchange import Services
from robotd.skills.sensing import observation


class Place(Struct, frozen=True):
    x: float
    y: float
    heading: float


class Health(Struct, frozen=True):
    """`base` is there for a caller who may `read_base`, while the pose is known.

    `unconfirmed` is there while any servo cannot be confirmed at rest.
    """

    ok: bool
    state: State
    base: Place | UnsetType = UNSET
    unconfirmed: tuple[str, ...] | UnsetType = UNSET


class FloorPose(Struct, frozen=True):
    """The place is null while it is not `known`."""

    x: float | None
    y: float | None
    heading: float | None
    known: bool
    uncertainty_m: float | None
    uncertainty_rad: float | None


class Loop(Struct, frozen=True):
    """Since control started. `lateness_counts` has one count per bucket, then one for all later ticks."""

    rate_hz: int = 0
    ticks: int = 0
    late_ticks: int = 0
    realtime: bool = False
    cpu_s: float = 0.0
    lateness_s: float = 0.0
    lateness_counts: tuple[int, ...] = ()
    lateness_buckets_s: tuple[float, ...] = LATENESS_BUCKETS_S


class Processes(Struct, frozen=True):
    guardian: int
    control: int | None
    gateway: int


class Records(Struct, frozen=True):
    """`robot` is its key's thumbprint, and `checkpoint` the trail's newest signed line.

    `oldest_at` is the Unix time of the trail's oldest event. Rotation has dropped no event that is later than
    `whole_since`, which is null until it has dropped one.
    """

    robot: str
    checkpoint: str | None
    oldest_at: float | None
    whole_since: float | None
    trail_failure: str | None
    authority_failure: str | None


class FullState(Struct, frozen=True, kw_only=True):
    """While control is silent, `ok` is false and there are no readings. Limbs are as in `observe`."""

    ok: bool
    state: State
    cause: Cause | None
    problem: Cause | None = None
    unconfirmed: tuple[str, ...] = ()
    busy: dict[str, str] = {}
    denied: dict[str, Cause] = {}
    battery: Battery | None = None
    pose: FloorPose | None = None
    joints: dict[str, Reply] = {}
    arms: dict[str, Reply] = {}
    head: dict[str, Any] | None = None
    base: dict[str, Any] | None = None
    servos: dict[str, ServoView] = {}
    buses: dict[str, BusView] = {}
    rejected_readings: int = 0
    loop: Loop = Loop()
    processes: Processes
    saving_failure: str | None
    records: Records
    version: str = __version__


def health(snapshot: Snapshot | None, caller: Caller | None) -> Health:
    if snapshot is None:
        return Health(False, "stopped")
    pose, unconfirmed = snapshot.pose, snapshot.unconfirmed or UNSET
    if caller and caller.may("read_base") and snapshot.base and snapshot.base.fresh and pose.known:
        place = Place(round(pose.x, 4), round(pose.y, 4), round(pose.heading, 4))
        return Health(True, snapshot.state, place, unconfirmed)
    return Health(True, snapshot.state, unconfirmed=unconfirmed)


def floor_pose(pose: Pose) -> FloorPose:
    if not pose.known:
        return FloorPose(None, None, None, False, None, None)
    return FloorPose(pose.x, pose.y, pose.heading, True, pose.uncertainty_m, pose.uncertainty_rad)


def described(more: Sequence[tuple[Any, ...]]) -> type[Struct]:
    """`FullState` for OpenAPI, with the fields that features add after those of the robot's own parts."""
    fields: list[Any] = [
        (it.name, it.type)
        if it.required
        else (it.name, it.type, {} if it.default_factory is dict else it.default)
        for it in msgspec.structs.fields(FullState)
    ]
    after = FullState.__struct_fields__.index("buses") + 1
    fields[after:after] = more
    return msgspec.defstruct("FullState", fields, namespace={"__doc__": FullState.__doc__}, kw_only=True)


def full_state(services: Services) -> Reply:
    more: Reply = msgspec.to_builtins(services.more_state())
    return as_reply(_core_state(services)) | more


def _core_state(services: Services) -> FullState:
    snapshot = services.switches.snapshot()
    processes = Processes(services.guardian_pid, snapshot.pid if snapshot else None, os.getpid())
    failure = services.switches.saving_failure()
    trail, authority = services.trail, services.authority
    records = Records(
        authority.robot,
        trail.checkpoint,
        trail.oldest_at,
        trail.whole_since,
        trail.failure,
        authority.store.failure,
    )
    if snapshot is None:
        return FullState(
            ok=False,
            state="stopped",
            cause=NO_CONTROL,
            processes=processes,
            saving_failure=failure,
            records=records,
        )
    seen = as_reply(observation(snapshot))
    if snapshot.base:
        base = snapshot.base
        seen["base"] |= {"top_speed_mps": base.top_speed_mps, "top_turn_radps": base.top_turn_radps}
    return FullState(
        ok=True,
        state=snapshot.state,
        cause=snapshot.cause,
        problem=snapshot.problem,
        unconfirmed=snapshot.unconfirmed,
        busy=snapshot.busy,
        denied=snapshot.denied,
        battery=services.battery.reading,
        pose=floor_pose(snapshot.pose) if snapshot.base else None,
        joints=seen["joints"],
        arms=seen["arms"],
        head=seen["head"],
        base=seen["base"],
        servos=snapshot.servos,
        buses=snapshot.buses,
        rejected_readings=snapshot.rejected_readings,
        loop=_loop(snapshot.loop),
        processes=processes,
        saving_failure=failure,
        records=records,
    )


def _loop(view: LoopView | None) -> Loop:
    return msgspec.convert(view, Loop, from_attributes=True) if view else Loop()
