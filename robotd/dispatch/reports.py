"""What a caller is told of a motion."""

import msgspec

from robotd.dispatch.replies import Clamped, Report
from robotd.envelope.messages import Result
from robotd.motion.plan import Plan


def forecast(plan: Plan) -> Report:
    detail = f"A dry run: it is allowed, and would take about {plan.expected_s:.1f} s. Nothing moved."
    report = report_of(Result(0, "accepted", detail), plan)
    return msgspec.structs.replace(report, expected_s=round(plan.expected_s, 3))


def report_of(result: Result, plan: Plan) -> Report:
    clamps = {} if result.outcome == "denied" else plan.clamped
    notes = [
        f"`{name}` was clamped from {clamp.requested:g} to {clamp.applied:.3g} by {clamp.limit.rstrip('.')}."
        for name, clamp in clamps.items()
    ]
    clamped = {name: Clamped(clamp.requested, clamp.applied, clamp.limit) for name, clamp in clamps.items()}
    return Report(
        result.outcome, " ".join([result.detail, *notes]), result.code, clamped or None, result.grip
    )
