"""Streaming actions to a lockstep robot, as the gateway would."""

from collections.abc import Mapping
from typing import NamedTuple

from robotd.envelope import messages as m
from robotd.envelope.grant import Grant
from sim.harness.lockstep import Lockstep


class Applied(NamedTuple):
    """As in `apply_action`'s reply."""

    applied: dict[str, float]
    limits: dict[str, str]


def stream(
    robot: Lockstep, action: Mapping[str, float], grant: Grant | None = None, age_s: float = 0
) -> Applied:
    """Send one action, which takes one tick. Raises Refusal where the gateway would deny it."""
    actions, jobs = robot.planner.actions, robot.state.jobs()
    targets = actions.plan(grant or robot.grant, robot.snapshot(), action)
    plans = {limb: plan for limb, plan in targets.follows.items() if limb not in jobs}
    plans |= {"base": targets.drive} if targets.drive else {}
    started = {limb: robot.start(plan.motion, plan.timeout_s, grant) for limb, plan in plans.items()}
    aimed = robot.send(m.Aim, "test", targets.angles, robot.now_s + m.STREAM_LIFETIME_S - age_s)
    robot.step()
    answers = {limb: robot.results[i] for limb, i in started.items() if i in robot.results}
    applied, limits = actions.applied(targets, [robot.results[aimed], *answers.values()])
    return Applied(applied, limits | {limb: it.code for limb, it in answers.items() if it.code})
