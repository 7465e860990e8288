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
    doubt_mm = round(1000 * (plan.doubt_m or 0)) if result.outcome == "reached" else 0
    if doubt_mm:
        notes.append(f"By its calibration it may be {doubt_mm} mm further off.")
    detail = " ".join([result.detail, *notes])
    return Report(
        result.outcome, detail, result.code, clamped or None, result.grip, doubt_mm=doubt_mm or None
    )
