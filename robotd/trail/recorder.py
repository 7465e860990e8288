"""Turns the gateway's plans and snapshots into events: decisions, measured outcomes, streams and states."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from robotd.authority.identity import Caller
from robotd.body.kinematics import tip
from robotd.common.errors import Refusal
from robotd.envelope import messages as m
from robotd.envelope.grant import Grant
from robotd.motion.plan import Plan
from robotd.trail import events as ev
from robotd.trail.writer import Trail

_MOST_WAYPOINTS = 8
_MOST_SAMPLES = 12  # evenly spaced, beside those that went furthest along each axis
_SUMMARY_S = 1.0
_LAPSED_S = 1.0  # after its last command: a stream has lapsed and braked by then
_MET = ("arm.contact", "arm.stalled", "head.stalled")


class _Path:
    """A bounded record of where a limb went."""

    def __init__(self) -> None:
        self._even: list[ev.Sample] = []
        self._extremes: dict[tuple[int, int], tuple[float, ev.Sample]] = {}
        self._seen, self._stride = 0, 4

    def add(self, sample: ev.Sample, place: Iterable[float]) -> None:
        self._seen += 1
        if self._seen % self._stride == 0:
            self._even.append(sample)
            if len(self._even) == _MOST_SAMPLES:
                self._even, self._stride = self._even[1::2], self._stride * 2
        for (axis, value), sign in itertools.product(enumerate(place), (1, -1)):
            if sign * value > self._extremes.get((axis, sign), (-math.inf,))[0]:
                self._extremes[axis, sign] = sign * value, sample

    def samples(self) -> tuple[ev.Sample, ...]:
        kept = {sample.t: sample for sample in (*self._even, *(one for _, one in self._extremes.values()))}
        return tuple(kept[t] for t in sorted(kept))


@dataclass(eq=False)
class Action:
    """A motion or a stream that is being recorded. `on_disk` turns true once its decision is."""

    id: int
    caller: str
    grant: Grant
    applied: ev.Applied
    since_s: float
    on_disk: bool = False
    path: _Path = field(default_factory=_Path)
    peak_force_n: float = 0.0
    commanded_s: float = 0.0
    commands: int = 0
    clamped: int = 0
    top: tuple[float, float] = (0.0, 0.0)
    refused: Counter[str] = field(default_factory=Counter)
    disturbed: bool = False  # it met something, so its outcome tells where it went from then on


class Recorder:
    """Use it from one thread. Only `ready` waits."""

    def __init__(self, trail: Trail) -> None:
        self.trail = trail
        self._ids = itertools.count(1)
        self._now: m.Snapshot | None = None
        self._moving: set[Action] = set()
        self._stream: Action | None = None

    def observe(self, snapshot: m.Snapshot) -> None:
        """Give it every snapshot, before any result that came with it."""
        before, self._now = self._now, snapshot
        for action in self._moving:
            if snapshot.busy.get(_limb(action.applied)) == action.caller:
                _follow(action, snapshot)
                if action.commands and snapshot.time_s - action.since_s >= _SUMMARY_S:
                    self._summarise_limb(action, action.path.samples())
        changed = before is None or (before.state, before.cause) != (snapshot.state, snapshot.cause)
        if before and _placed(before.pose, snapshot.pose):
            self._summarise(closing=True)
        if stream := self._stream:
            if snapshot.state == "enabled" and snapshot.busy.get("base") == stream.caller:
                _follow(stream, snapshot)
            closing = changed or snapshot.time_s - stream.commanded_s > _LAPSED_S
            if closing or snapshot.time_s - stream.since_s >= _SUMMARY_S:
                self._summarise(closing)
        if changed:
            code, detail = (snapshot.cause.code, snapshot.cause.detail) if snapshot.cause else (None, "")
            self.trail.append(ev.StateChanged(snapshot.state, code, detail))

    def called(
        self,
        caller: Caller,
        skill: str,
        args: ev.Arguments,
        approval: str | None = None,
        dry_run: bool = False,
        recipe: str = "",
    ) -> None:
        """A granted skill that starts no motion."""
        self.trail.append(ev.Called(_actor(caller), "", skill, args, approval, dry_run, recipe), caller.grant)

    def paid(
        self,
        caller: Caller,
        skill: str,
        args: ev.Arguments,
        cost: ev.Spent,
        approval: str | None,
        actuates: bool,
        driver: str,
        bounded: Mapping[str, list[float | str]],
        measured: Mapping[str, float],
    ) -> int:
        """Gives the id by which it must be settled."""
        id, kept = next(self._ids), {name: _telling(values) for name, values in bounded.items()}
        event = ev.Paid(
            id, _actor(caller), "", skill, args, cost, approval, actuates, driver, kept, dict(measured)
        )
        self.trail.append(event, caller.grant)
        return id

    def begin(
        self,
        caller: Caller,
        skill: str,
        args: ev.Arguments,
        plan: Plan,
        *,
        spent: ev.Spent | None = None,
        approval: str | None = None,
        step: int = 0,
    ) -> Action:
        """Record that a plan is allowed, or count it towards its open stream. Raises Refusal.

        Await `ready` before the motion is sent, and call `end` whatever becomes of it.
        """
        self.trail.require()
        if self._now is None:
            raise Refusal("control.unavailable", "Control has not reported yet. Try again.")
        applied, now_s, action = _applied(plan.motion), self.trail.clock()[1], self._stream
        if action is None or (applied.kind, caller.id, caller.grant) != (
            "stream",
            action.caller,
            action.grant,
        ):
            if _limb(applied) == "base":
                self._summarise(closing=True)
            action = Action(next(self._ids), caller.id, caller.grant, applied, now_s)
            clamped = {name: (cut.requested, cut.applied, cut.limit) for name, cut in plan.clamped.items()}
            decision = ev.Decision(
                action=action.id,
                actor=_actor(caller),
                grant="",
                skill=skill,
                args=args,
                verdict="clamped" if clamped else "allowed",
                applied=applied,
                start=_sample(self._now, action),
                clamped=clamped,
                spent=spent,
                approval=approval,
                step=step,
            )
            self.trail.append(decision, caller.grant)
        if applied.kind == "stream":
            vx, vy, omega = applied.target
            self._stream, action.commanded_s = action, now_s
            action.commands += 1
            action.clamped += bool(plan.clamped)
            action.top = max(action.top[0], math.hypot(vx, vy)), max(action.top[1], abs(omega))
        else:
            self._moving.add(action)
        return action

    def aimed(self, caller: str, limbs: Iterable[str], limits: Mapping[str, str]) -> None:
        """Count one target for each of these limbs, which follow the caller's."""
        for action in self._moving:
            if action.caller == caller and (limb := _limb(action.applied)) in limbs:
                action.commands, action.commanded_s = action.commands + 1, self.trail.clock()[1]
                if code := limits.get(limb):
                    action.refused[code] += 1
                    action.disturbed |= code in _MET

    async def ready(self, action: Action) -> None:
        """Returns once the decision is on disk: at once, for a stream's later commands. Raises Refusal."""
        if not action.on_disk:
            await self.trail.durable()
            action.on_disk = True

    def end(
        self, action: Action, outcome: str, code: str | None = None, detail: str = "", grip: str | None = None
    ) -> None:
        """Only the first call for a motion counts. For a stream, this is the answer to one command."""
        if action.applied.kind == "stream":
            if outcome != "accepted":
                action.refused[self.trail.scrubber.text(code or outcome)] += 1
        elif action in self._moving and self._now:
            self._moving.remove(action)
            if action.commands:
                self._summarise_limb(action, ())
            force_n = round(_force_n(action.applied, self._now), 2)
            peak_n = round(max(force_n, action.peak_force_n), 2)
            end, path = _sample(self._now, action), action.path.samples()
            self.trail.append(ev.Outcome(action.id, outcome, end, path, code, detail, grip, force_n, peak_n))

    def close(self) -> bool:
        """End what is open, then close the trail. Blocks for up to the trail's timeout."""
        self._summarise(closing=True)
        for action in list(self._moving):
            self.end(action, "killed", "daemon.stopping")
        return self.trail.close()

    def _summarise_limb(self, it: Action, path: tuple[ev.Sample, ...]) -> None:
        path, last_s = () if it.disturbed else path, round(it.commanded_s, 4)
        self.trail.append(
            ev.Streamed(it.id, it.commands, it.refused.total(), 0, 0, last_s, path, limited=dict(it.refused))
        )
        it.since_s, it.commands, it.refused, it.disturbed = self.trail.clock()[1], 0, Counter(), False
        it.path = _Path() if path else it.path

    def _summarise(self, closing: bool) -> None:
        if (it := self._stream) is None:
            return
        top_mps, top_radps, last_s = _rounded((*it.top, it.commanded_s))
        path, refused = it.path.samples(), dict(it.refused)
        self.trail.append(
            ev.Streamed(it.id, it.commands, it.clamped, top_mps, top_radps, last_s, path, refused, closing)
        )
        it.since_s, it.commands, it.clamped, it.top = self.trail.clock()[1], 0, 0, (0.0, 0.0)
        it.path, it.refused = _Path(), Counter()
        self._stream = None if closing else it


def _placed(before: m.Pose, now: m.Pose) -> bool:
    """Whether the pose was given, not driven to. Within one stream, that would read as a leap."""
    if now.known != before.known:
        return now.known
    still = now.wheel_ticks == before.wheel_ticks
    return now.uncertainty_m < before.uncertainty_m or (still and now != before)


def _telling(values: list[float | str]) -> tuple[float | str, ...]:
    """Each name once, or the least and the greatest number."""
    kept = sorted(set(values))
    return tuple(kept) if len(kept) <= 2 or isinstance(kept[0], str) else (kept[0], kept[-1])


def _actor(caller: Caller) -> ev.Actor:
    return ev.Actor(caller.id, caller.operator, caller.expires_s)


def _rounded(values: Iterable[float]) -> ev.Numbers:
    """To a tenth of a millimetre, or a fifteenth of an encoder step."""
    return tuple([round(value, 4) for value in values])


def _limb(applied: ev.Applied) -> str:
    if applied.arm:
        return f"{applied.arm}_{applied.kind}"
    return "head" if applied.kind == "head" else "base"


def _applied(motion: m.Motion) -> ev.Applied:
    if isinstance(motion, m.ArmPath):
        last = len(motion.waypoints) - 1
        kept = sorted({round(last * i / (_MOST_WAYPOINTS - 1)) for i in range(_MOST_WAYPOINTS)})
        via = tuple(_rounded((motion.times_s[i], *motion.waypoints[i])) for i in kept)
        return ev.Applied("arm", via[-1][1:], motion.arm, via)
    if isinstance(motion, m.GripperMove):
        return ev.Applied("gripper", _rounded([motion.jaw_rad]), motion.arm, force_n=motion.force_n)
    if isinstance(motion, m.HeadMove):
        return ev.Applied("head", _rounded((motion.pan_rad, motion.tilt_rad)), speed=motion.speed_radps)
    if isinstance(motion, m.Follow | m.Limp):
        arm, _, part = motion.limb.rpartition("_")
        limb = ev.Applied("arm" if part == "arm" else "gripper" if arm else "head", (), arm)
        if isinstance(motion, m.Limp):
            return replace(limb, mode="limp")
        return replace(limb, force_n=motion.force_n, mode="follow")
    if isinstance(motion, m.DriveTo):
        return ev.Applied("base", (motion.x, motion.y), speed=motion.speed_mps)
    return ev.Applied("stream", (motion.vx, motion.vy, motion.omega))


def _sample(now: m.Snapshot, action: Action, brief: bool = False) -> ev.Sample:
    t, applied = round(now.time_s, 3), action.applied
    if applied.kind == "head":
        head = now.head
        angles = (round(head.pan_rad, 4), round(head.tilt_rad, 4)) if head and head.fresh else None
        return ev.Sample(t, head=angles)
    # Only a keep-out on the floor makes the arms matter to a drive, and the pose to an arm.
    zoned = not brief or any(zone.frame == "floor" for zone in action.grant.keep_out)
    arms = {
        name: _rounded(arm.joints_rad)
        for name, arm in now.arms.items()
        if arm.fresh and (name == applied.arm if applied.arm else zoned)
    }
    if not now.pose.known or (applied.arm and not zoned):
        return ev.Sample(t, arms)
    base_mps = math.hypot(now.base.vx, now.base.vy) if now.base else 0.0
    x, y, heading, *rest = _rounded(
        (now.pose.x, now.pose.y, now.pose.heading, now.pose.uncertainty_m, base_mps)
    )
    return ev.Sample(t, arms, None, (x, y, heading), *rest)


def _force_n(applied: ev.Applied, now: m.Snapshot) -> float:
    if (arm := now.arms.get(applied.arm)) is None:
        return 0.0
    return arm.estimated_force_n if applied.kind == "arm" else arm.estimated_grip_force_n


def _follow(action: Action, now: m.Snapshot) -> None:
    sample, applied = _sample(now, action, brief=True), action.applied
    action.peak_force_n = max(action.peak_force_n, _force_n(applied, now))
    if applied.kind == "arm" and applied.arm in sample.arms:
        action.path.add(sample, tip(sample.arms[applied.arm]))
    elif not applied.arm:
        action.path.add(sample, sample.head or (sample.pose or ())[:2])
