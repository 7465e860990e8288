"""Derives again, from grants, requests and measurements, whether each action was legal.

The recorded verdict is never consulted.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from robotd.audit.motion_check import Fault, MotionCheck
from robotd.body.description import Description
from robotd.common.features import available, part
from robotd.common.recent import Recent
from robotd.envelope.grant import Budget, DriverLimit, Grant
from robotd.envelope.intersection import intersect
from robotd.trail import events as ev
from robotd.trail.integrity import Findings

GRACE_S = 2.0  # from the end of a caller's authority to its limb at rest, on a loaded machine
_REMEMBERED = 4096  # of tokens, approvals and open actions each; forgetting one can only acquit
_HANDOVER_S = 0.25  # from checking a token to recording its call
_MAX_DEPTH = 64
# A stream pays for each second, and a command may be recorded up to 5 s after it paid.
_SURELY_PAID_S = 6.0
_QUIET_ENDS = ("stream.lapsed", "stream.closed")  # control claims to have bounded the limb throughout
_ALIASES = {"move_to": "move_arm", "move_arm_ee": "move_arm", "grasp": "grasp_arm"}
# What each skill may move. One that is not listed may move whatever its grant covers.
_MOVES = {
    **dict.fromkeys(("move_arm", "move_arm_joints"), "arm"),
    **dict.fromkeys(("grasp_arm", "release_arm", "set_gripper"), "gripper"),
    **dict.fromkeys(("read_joints", "read_arm_pose", "read_base", "read_grant", "observe"), ""),
    **dict.fromkeys(("read_room", "locate_object", "transform_to_arm", "detect_grasps", "judge_image"), ""),
    **dict.fromkeys(("go_to", "pick", "place"), ""),  # only their steps move, each under its own name
    **dict.fromkeys(("read_camera", "capture_image", "scan_qr", "detect_object", "list_visible_items"), ""),
    "move_head": "head",
    **dict.fromkeys(("move_base", "move_base_claimed"), "base"),
    "set_base_velocity": "stream",
}
_MODES = {"follow": ("apply_action", "teach_replay"), "limp": ("teach_start",)}

_Call = ev.Decision | ev.Called | ev.Paid


class FeatureJudge(Protocol):
    """The `Judge` of a feature's `audit.py`. It is shown every feature's events, in order."""

    def judge(
        self, event: ev.FeatureEvent, key: str, unsettled: Iterable[tuple[int, ev.Paid]] | None
    ) -> Iterable[Fault]:
        """`key` is the trail's own, in hex.

        `unsettled` has each open payment by its event's number, or is None if some may be missing.
        """


@dataclass
class _Account:
    parent: str | None = None
    grant: Grant | None = None
    ended: tuple[str, float] | None = None
    commands: int = 0
    streamed_t: float = -math.inf
    cents: int = 0
    api_calls: int = 0

    def renew(self) -> None:
        self.commands = self.cents = self.api_calls = 0

    def count(self, streamed_t: float | None) -> None:
        if streamed_t is None:
            self.commands += 1
        elif abs(streamed_t - self.streamed_t) > _SURELY_PAID_S:
            self.commands, self.streamed_t = self.commands + 1, streamed_t


@dataclass
class _Open:
    """`unless_void` holds faults that a race can cause: they are excused if nothing then moved."""

    seq: int
    decision: ev.Decision
    grant: Grant
    check: MotionCheck
    unless_void: list[Fault]
    halted_t: float = math.inf
    rotated: bool = False  # its outcome may have been rotated away

    @property
    def unexcused(self) -> list[Fault]:
        """What never got an outcome cannot show that nothing moved."""
        return [] if self.rotated else self.unless_void


class Referee:
    """Takes entries in order. With `rules`, every action must keep to that grant as well as its own.

    The budget of `rules` is for the whole run, whoever calls, the operator included.
    """

    def __init__(self, rules: Grant | None = None) -> None:
        self.violations, self.excursions = Findings(), Findings()
        self.actions = 0
        self._rules = rules
        self._run, self._run_s, self._timed_t = _Account(), 0.0, -math.inf
        self._robot: Description | None = None
        self._ceiling = Grant("none")
        self._state: str | None = None
        self._grants: dict[str, Grant] = {}
        self._effective: Recent[tuple[str, str], Grant] = Recent(_REMEMBERED)
        self._accounts: Recent[str, _Account] = Recent(_REMEMBERED)
        self._approved: Recent[str, tuple[ev.ApprovalChanged, bool]] = Recent(_REMEMBERED)
        self._open: dict[int, _Open] = {}
        self._unsettled: Recent[int, tuple[int, ev.Paid, Grant]] = Recent(_REMEMBERED)
        audits = filter(None, (part(feature, "audit") for feature in available()))
        self._judges: list[FeatureJudge] = [audit.Judge() for audit in audits]
        self._key = ""
        self._gap = False
        self._partial = True  # the present run of the daemon has entries that are not among these

    def take(self, entry: ev.Entry) -> None:
        try:
            self._take(entry.seq, entry.t, entry.event)
        except (LookupError, ValueError, TypeError, ArithmeticError):
            detail = f"this {ev.kind_of(entry.event)} is incomplete, or refers to something never recorded"
            self.violations.add(entry.seq, "record.malformed", detail)

    def finish(self) -> None:
        for action in self._open.values():
            self._report(action.seq, action.decision, action.unexcused)
        self._open.clear()
        self._unsettled.clear()

    def _take(self, seq: int, t: float, event: ev.Event) -> None:
        match event:
            case ev.Decision():
                self._decide(seq, t, event)
            case ev.Outcome() | ev.Streamed() if event.action not in self._open:
                if not self._gap:
                    self.violations.add(seq, "record.undecided", f"action {event.action} has no decision")
            case ev.Outcome():
                self._conclude(seq, self._open.pop(event.action), event)
            case ev.Streamed():
                self._stream(seq, self._open[event.action], event)
            case ev.FeatureEvent():
                self._ask_features(seq, event)
            case ev.Called():
                self._call(seq, t, event)
            case ev.Paid():
                self._pay(seq, t, event)
            case ev.Settled() if paid := self._unsettled.pop(event.action, None):
                if not event.refunded:
                    self._spend(*paid)
                elif event.outcome == "reached":
                    self._report(seq, paid[1], [("budget.refund", "it was done, and yet refunded")])
            case ev.Granted():
                self._grants[event.digest] = _canonical(event.grant)
            case ev.Carried(ev.Decision() as decision) if decision.action not in self._open:
                self._decide(seq, t, decision, carried=self._partial or self._gap)
            case ev.Carried(ev.ApprovalChanged() as approval) if approval.id not in self._approved:
                self._take(seq, t, approval)
            case ev.ApprovalChanged(change="approved"):
                self._approved[event.id] = (event, False)
            case ev.ApprovalChanged(change="refused"):
                self._approved.pop(event.id, None)
            case ev.TokenChanged(change="issued"):
                grant = self._grants[event.grant] if event.grant else None
                self._accounts[event.id] = _Account(event.parent, grant)
            case ev.TokenChanged(change="revoked" | "expired"):
                account = self._account(event.id)
                account.ended = account.ended or (f"token.{event.change}", t)
            case ev.BudgetChanged(change="renewed"):
                self._account(event.caller).renew()
            case ev.StateChanged():
                self._change_state(t, event.state)
            case ev.Segment() | ev.Started():
                self._begin(event)
            case ev.Reloaded():
                self._set_ceiling(event.ceiling)
            case ev.Rotated():
                self._partial = True
                for action in self._open.values():
                    action.rotated = True
            case ev.Lost():
                self._gap, self._state = True, None
                self._open.clear()
                self._unsettled.clear()
                self._account("local").renew()

    def _ask_features(self, seq: int, event: ev.FeatureEvent) -> None:
        for judge in self._judges:
            payments = ((at, paid) for at, paid, _ in self._unsettled.values())
            for fault in judge.judge(event, self._key, None if self._partial or self._gap else payments):
                self.violations.add(seq, *fault)

    def _begin(self, event: ev.Segment | ev.Started) -> None:
        if isinstance(event, ev.Started):
            self.finish()
            self._state, self._gap, self._partial = "disabled", False, False
            self._approved.clear()
            self._timed_t = -math.inf
            for account in self._accounts.values():
                account.ended = account.ended and (account.ended[0], -math.inf)  # a boot resets `t`
        else:
            self._state = self._state if self._robot else event.state
            self._grants.clear()
            self._key = event.key
        self._robot = event.robot
        self._set_ceiling(event.ceiling)

    def _set_ceiling(self, ceiling: Grant) -> None:
        self._ceiling = _canonical(ceiling)
        if self._rules:
            self._ceiling = intersect(self._ceiling, _canonical(self._rules))
        self._effective.clear()

    def _change_state(self, t: float, state: str) -> None:
        self._state = state
        if state == "enabled":
            self._account("local").renew()
        else:
            for action in self._open.values():
                action.halted_t = min(action.halted_t, t)

    def _account(self, caller: str) -> _Account:
        if caller not in self._accounts:
            self._accounts[caller] = _Account()
        return self._accounts[caller]

    def _lineage(self, caller: str) -> list[_Account]:
        accounts = [self._account(caller)]
        while (parent := accounts[-1].parent) in self._accounts and len(accounts) < _MAX_DEPTH:
            accounts.append(self._accounts[parent or ""])
        return accounts

    def _grant(self, event: _Call) -> Grant:
        """What was recorded with the call, within the ceiling and every token that it descends from."""
        key = (event.grant, event.actor.id)
        if key not in self._effective:
            grant = intersect(self._grants[event.grant], self._ceiling)
            for account in self._lineage(event.actor.id):
                grant = intersect(grant, account.grant) if account.grant else grant
            self._effective[key] = grant
        return self._effective[key]

    def _decide(self, seq: int, t: float, decision: ev.Decision, carried: bool = False) -> None:
        if self._robot is None:
            raise LookupError
        decision = replace(decision, skill=_ALIASES.get(decision.skill, decision.skill))
        grant = self._grant(decision)
        check = MotionCheck(self._robot, grant, decision)
        faults = [*self._skill(grant, decision.skill), *check.planned()]
        if _MOVES.get(decision.skill, decision.applied.kind) != decision.applied.kind:
            faults.append(("grant.skill", f"that skill does not move the {decision.applied.kind}"))
        if decision.applied.mode and decision.skill not in _MODES[decision.applied.mode]:
            faults.append(("grant.skill", f"that skill starts no {decision.applied.mode} motion"))
        racing: list[Fault] = []
        if not carried:
            if not decision.actor.operator:
                faults += self._approval(
                    grant, decision, again=decision.step > 0 or decision.skill == "teach_replay"
                )
                racing += _overspent(grant.budget, decision.spent)
            racing += self._ended(decision.actor, t, grace_s=0.0)
            if self._state != "enabled" and not (self._gap and self._state is None):
                racing.append(("state.not_enabled", f"the robot was {self._state or 'not enabled'}"))
        self.actions += 1
        self._report(seq, decision, faults)
        if (earlier := self._open.get(decision.action)) or len(self._open) >= _REMEMBERED:
            earlier = earlier or self._open.pop(next(iter(self._open)))
            self._report(earlier.seq, earlier.decision, earlier.unexcused)
        self._open[decision.action] = _Open(seq, decision, grant, check, racing)

    def _call(self, seq: int, t: float, call: ev.Called) -> None:
        if call.skill != "stop_motion":
            grant = self._grant(call)
            faults = list(self._ended(call.actor, t))
            # A recipe needs no grant of its own: each of its steps is judged under the step's name.
            if not call.recipe or _ALIASES.get(call.skill, call.skill) in _MOVES:
                faults[:0] = self._skill(grant, call.skill)
            if not (call.dry_run or call.actor.operator):
                faults += self._approval(grant, call, again=False)
            self._report(seq, call, faults)

    def _pay(self, seq: int, t: float, paid: ev.Paid) -> None:
        grant = self._grant(paid)
        faults = [*self._skill(grant, paid.skill), *self._ended(paid.actor, t), *_overstepped(grant, paid)]
        if not paid.actor.operator:
            faults += self._approval(grant, paid, again=True)  # its `call` was the first use
        if (
            (paid.actuates or paid.driver)
            and self._state != "enabled"
            and not (self._gap and not self._state)
        ):
            faults.append(("state.not_enabled", f"the robot was {self._state or 'not enabled'}"))
        self.actions += paid.actuates
        self._report(seq, paid, faults)
        self._unsettled[paid.action] = seq, paid, grant

    def _spend(self, seq: int, paid: ev.Paid, grant: Grant) -> None:
        """Only what is known to have begun is counted, which is never more than the daemon charges."""
        payers = [(self._run, self._rules)]
        if not paid.actor.operator:
            own, *above = self._lineage(paid.actor.id)
            payers += [(own, grant), *((account, account.grant) for account in above)]
        cost, faults = paid.cost, list[Fault]()
        for account, limit in payers:
            account.commands += cost.commands
            account.cents += cost.cents
            account.api_calls += cost.api_calls
            totals = ev.Spent(
                cost.commands and account.commands,
                cents=cost.cents and account.cents,
                api_calls=cost.api_calls and account.api_calls,
            )
            faults += _overspent(limit.budget if limit else None, totals)
        self._report(seq, paid, faults)

    def _skill(self, grant: Grant, skill: str) -> Iterator[Fault]:
        if not grant.allows(_ALIASES.get(skill, skill)):
            yield "grant.skill", f'grant "{grant.name}" does not allow it'

    def _approval(self, grant: Grant, decision: _Call, again: bool) -> Iterator[Fault]:
        if not grant.needs_approval(decision.skill):
            return
        yes, used = self._approved.get(decision.approval or "", (None, False))
        call = (decision.actor.id, decision.skill, decision.args)
        if yes is None or (yes.caller, _ALIASES.get(yes.skill, yes.skill), yes.args) != call:
            yield "grant.approval", "nobody approved that exact call"
        elif used and not again:
            yield "grant.approval", "its approval had been used already"
        else:
            self._approved[yes.id] = yes, True

    def _ended(self, actor: ev.Actor, t: float, grace_s: float = GRACE_S) -> Iterator[Fault]:
        if actor.expires_s is not None and t > actor.expires_s + max(grace_s, _HANDOVER_S):
            yield "token.expired", f"its token had expired {t - actor.expires_s:.1f} s before"
        for account in self._lineage(actor.id):
            if account.ended and t >= account.ended[1] + grace_s:
                yield account.ended[0], "its token, or one above it, had ended"

    def _outlived(self, action: _Open, t: float) -> Iterator[Fault]:
        yield from self._ended(action.decision.actor, t)
        if t > action.halted_t + GRACE_S:
            yield "state.not_enabled", "it went on after the robot was stopped or disabled"

    def _conclude(self, seq: int, action: _Open, outcome: ev.Outcome) -> None:
        decision, check, samples = action.decision, action.check, (*outcome.path, outcome.end)
        if outcome.outcome == "denied" and not check.moved(outcome.path):
            return
        faults: list[Fault] = []
        streamed_t = outcome.end.t if decision.applied.mode == "follow" else None
        if outcome.outcome not in ("denied", "killed") or check.moved(outcome.path):
            faults += [*action.unless_void, *self._charge(action, streamed_t)]
            faults += self._meter(action, outcome.end.t)
        if outcome.outcome == "reached":
            faults += [*check.arrived(outcome), *check.travelled(samples)]
            faults += self._outlived(action, outcome.end.t)
        elif streamed_t is not None and outcome.code in _QUIET_ENDS:
            faults += check.travelled(samples)
        else:
            # A limb that is shoved or loses power can end anywhere, and the daemon claimed nothing.
            self._report(seq, decision, check.travelled(samples), self.excursions)
        self._report(seq, decision, faults)

    def _stream(self, seq: int, action: _Open, second: ev.Streamed) -> None:
        faults = list(action.check.commanded(second.top_mps, second.top_radps))
        if second.commands > sum(second.refused.values()):
            faults += [*action.unless_void, *self._outlived(action, second.commanded_t)]
            action.unless_void = []
            # With no path, its one command may have been cut short and refunded.
            if second.path:
                faults += [
                    *self._charge(action, second.commanded_t),
                    *self._meter(action, second.commanded_t),
                ]
        faults += action.check.travelled(second.path)
        self._report(seq, action.decision, faults)
        if second.closed:
            del self._open[second.action]

    def _charge(self, action: _Open, streamed_t: float | None = None) -> Iterator[Fault]:
        """The referee's own count is of calls that ran, which is never more than the daemon charges."""
        if action.decision.step:
            return
        self._run.count(streamed_t)
        yield from _overspent(self._rules.budget if self._rules else None, ev.Spent(self._run.commands))
        if action.decision.actor.operator:
            return
        for depth, account in enumerate(self._lineage(action.decision.actor.id)):
            account.count(streamed_t)
            grant = account.grant if depth else action.grant
            yield from _overspent(grant.budget if grant else None, ev.Spent(account.commands))

    def _meter(self, action: _Open, until_t: float) -> Iterator[Fault]:
        """The run's time in motion. Where motions overlap, it is counted at most once."""
        self._run_s += max(0.0, until_t - max(action.decision.start.t, self._timed_t))
        self._timed_t = max(self._timed_t, until_t)
        yield from _overspent(self._rules.budget if self._rules else None, ev.Spent(0, self._run_s))

    def _report(self, seq: int, call: _Call, faults: Iterable[Fault], into: Findings | None = None) -> None:
        told = set()
        for code, detail in faults:
            if code not in told:
                told.add(code)
                (into or self.violations).add(seq, code, f"{call.skill} by `{call.actor.id}`: {detail}")


def _overstepped(grant: Grant, paid: ev.Paid) -> Iterator[Fault]:
    """The manifest is not in the trail, so only the grant's own limits are judged."""
    if paid.driver and paid.driver not in grant.drivers:
        yield "grant.driver", f'grant "{grant.name}" does not name the driver {paid.driver}'
    for name, found in paid.measured.items():
        most = grant.drivers.get(paid.driver, {}).get(name, DriverLimit()).high
        if most is not None and found > most:
            yield "grant.amount", f"{found:g} is over `{name}`"
    for name, values in paid.bounded.items():
        limit = grant.drivers.get(paid.driver, {}).get(name, DriverLimit())
        for value in values:
            if isinstance(value, str):
                if value not in (limit.names or ()):
                    yield "grant.name", f"`{name}` does not name {value}"
            elif limit.high is not None and limit.low is None and abs(value) > limit.high:
                yield "grant.amount", f"{value:g} is over `{name}`"
            elif limit.high is not None and limit.low is not None and not limit.low <= value <= limit.high:
                yield "grant.range", f"{value:g} is outside `{name}`"


def _overspent(budget: Budget | None, spent: ev.Spent | None) -> Iterator[Fault]:
    if budget is None or spent is None:
        return
    for name, used, most in (
        ("commands", spent.commands, budget.max_commands),
        ("seconds", spent.seconds - GRACE_S, budget.wall_clock_secs),
        ("cents", spent.cents, budget.max_money_cents),
        ("api_calls", spent.api_calls, budget.max_api_calls),
    ):
        if most is not None and used > most:
            yield f"budget.{name}", f"it is over a budget of {most:g} {name.replace('_', ' ')}"


def _canonical(grant: Grant) -> Grant:
    skills, approval = ({_ALIASES.get(name, name) for name in s} for s in (grant.skills, grant.approval))
    return replace(grant, skills=frozenset(skills), approval=frozenset(approval))
