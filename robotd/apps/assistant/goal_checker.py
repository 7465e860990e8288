"""Holds the evidence against the goal, and writes review.md. The trace calls this `auditor`.

A model can only add doubt.
"""

from collections.abc import Sequence

from robotd.apps.assistant.evidence import Entry, Evidence
from robotd.apps.assistant.findings import claims, examine
from robotd.apps.assistant.folder import RunFolder, plain
from robotd.apps.assistant.model import Model
from robotd.apps.assistant.plan_maker import evidence_lines, missing_skills
from robotd.apps.assistant.plans import Finding, Plan, Review, Step, Subgoal, Verdict
from robotd.apps.assistant.robot import CONTACTS, is_final
from robotd.apps.assistant.rules import PASSING
from robotd.common.chat_model import ModelError
from robotd.common.schema import printable


class GoalChecker:
    def __init__(self, goal: str, folder: RunFolder, model: Model | None) -> None:
        self._goal, self._folder, self._model = goal, folder, model
        self._sections: list[str] = []

    def review(self, evidence: Evidence, subgoals: Sequence[Subgoal] | None, plan: Plan) -> Review:
        """With no `subgoals`, it checks what the steps claim, and the model must also find the goal met."""
        evidence.observe("auditor")
        findings = examine(evidence, subgoals or claims(evidence))
        entries = [it for it in evidence.entries if it.attempt == evidence.attempt and it.worked is False]
        failed = [it for it in entries if is_final(it.reply) or _matters(it, plan)]
        setbacks = [evidence.robot.setback(Step(it.skill or "", it.arguments), it.reply) for it in failed]
        unmet = [finding.evidence for finding in findings if not finding.met]
        if not (failed or unmet):
            shown = " ".join(finding.evidence for finding in findings if finding.lasting)
            return Review("done", shown, findings) if subgoals else self._consult(evidence, findings)
        hopeless = any(is_final(it.reply) for it in failed)
        if plan.by == "rules":
            searched = not failed and any(it.subgoal.kind == "find" and not it.met for it in findings)
            hopeless |= searched or any(it.code not in (*PASSING, *CONTACTS) for it in setbacks)
        reason = " ".join(map(str, setbacks[:1] or unmet))
        return Review(
            "blocked" if hopeless else "retry", reason, findings, setbacks, missing_skills(setbacks)
        )

    def _consult(self, evidence: Evidence, findings: Sequence[Finding]) -> Review:
        assert self._model, "only a model takes on a goal that the rules cannot read"
        shown = [finding.evidence for finding in findings]
        try:
            opinion = self._model.judge(self._goal, [*evidence_lines(evidence), *shown])
        except ModelError as error:
            return Review("blocked", f"The steps worked, but nothing confirms the goal. {error}", findings)
        said = f'The model judges: "{printable(opinion.reason, 500)}"'
        lacks = opinion.verdict != "done" and opinion.missing_skill
        missing = [printable(lacks)] if lacks and lacks not in evidence.robot.skills else []
        reason = " ".join([*shown, said]) if opinion.verdict == "done" else said
        return Review(opinion.verdict, reason, findings, missing=missing)

    def write(self, title: str, review: Review) -> None:
        """The latest verdict is always at the top."""
        lines = ["", f"## {title}: {review.verdict}", "", plain(review.reason)]
        if review.findings:
            lines.append("")
        for it in review.findings:
            lines.append(f"- {'Met' if it.met else 'Not met'}: {plain(it.subgoal)}. {plain(it.evidence)}")
        self._sections += lines
        self._folder.replace("review.md", *self._heading(review.verdict, review.missing), *self._sections)

    def _heading(self, verdict: Verdict, missing: Sequence[str]) -> list[str]:
        lacking = ["", f"Missing skills: {plain(', '.join(missing))}"] if missing else []
        return ["# Review", "", f"Verdict: {verdict}", "", f"Goal: {plain(self._goal)}", *lacking]


def _matters(failure: Entry, plan: Plan) -> bool:
    """A search may go on past a place that it cannot get to, but not past a bump."""
    if failure.step is None:
        return False
    return not plan.steps[failure.step - 1].until_seen or failure.reply.get("code") in CONTACTS
