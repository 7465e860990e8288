"""Turns a goal into a plan that robotd would take, and writes plan.md. The trace calls this `strategist`."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from robotd.apps.assistant.evidence import Evidence
from robotd.apps.assistant.folder import RunFolder, code, plain
from robotd.apps.assistant.goal_parser import GoalParser
from robotd.apps.assistant.memory import Lesson
from robotd.apps.assistant.model import Model
from robotd.apps.assistant.plans import Blocked, Person, Plan, Review, Setback, Step, Subgoal
from robotd.apps.assistant.robot import denied, is_final
from robotd.apps.assistant.rules import Rules
from robotd.client.results import Json
from robotd.common.chat_model import ModelError
from robotd.common.schema import printable

DRAFTS = 4  # that a model may make of one attempt's plan, its questions included
# Refusals that hold wherever the steps before have left the robot.
_ANYWHERE = (
    *("grant.skill", "grant.limb", "grant.amount", "grant.head", "skill.", "request."),
    *("recipe.schema", "recipe.recursive", "recipe.too_large"),
    *("room.unknown", "limb.unknown", "joint.unknown", "arm.out_of_reach", "floor.joint_range", "camera."),
)
_NO_SUCH_SKILL = ("grant.skill", "skill.unknown")
_RECENT, _LINE_CHARS = 30, 500  # of the evidence that a model is shown


@dataclass(frozen=True)
class GoalContext:
    """`history` is the conversation so far, as chat messages, and `topic` the thing last spoken of."""

    goal: str
    notes: Sequence[str] = ()
    lessons: Sequence[Lesson] = ()
    history: Sequence[Json] = ()
    topic: str | None = None


class PlanMaker:
    """`subgoals` is the goal as the rules read it, or None. `refused` has the steps that failed a check."""

    def __init__(
        self, context: GoalContext, evidence: Evidence, folder: RunFolder, person: Person, model: Model | None
    ) -> None:
        self._context, self._evidence, self._folder, self._person = context, evidence, folder, person
        self._robot, self._model = evidence.robot, model
        self._rules = Rules(evidence, person, context.lessons)
        self._told: list[str] = []  # what the model has learnt in this run
        self.subgoals: list[Subgoal] | None = None
        self.refused: list[Setback] = []
        self._write(
            "# Plan", "", f"Goal: {plain(context.goal)}", "", f"Skills: {', '.join(self._robot.skills)}"
        )
        if context.lessons:
            self._write(
                "", "Lessons from earlier runs:", "", *(f"- {plain(it.text)}" for it in context.lessons)
            )
        if model:
            # What the rules can read without asking is the measure of a model's work too.
            with suppress(Blocked):
                self._read(Person(person.tell))

    def plan(self, last: Review | None) -> Plan:
        """Raises Blocked."""
        self._write("", f"## Attempt {self._evidence.attempt}")
        try:
            return self._plan(last)
        except Blocked as blocked:
            self._write("", f"No plan: {plain(blocked)}")
            raise

    def _plan(self, last: Review | None) -> Plan:
        if self._model:
            try:
                return self._by_model(self._model, last)
            except ModelError as error:
                self._model, falling = None, f"{error} Falling back to the rules."
                self._person.tell(falling)
                self._write("", plain(falling))
        subgoals = self.subgoals
        findings = last.findings if last and subgoals else ()
        if subgoals is None and last:
            raise Blocked(
                f"The model left the work half done, and the rules cannot take it up. {last.reason}"
            )
        plan = self._rules.plan(subgoals or self._read(self._person), findings)
        if last and not plan.steps and not all(finding.met for finding in findings):
            raise Blocked(last.reason)
        if setbacks := self._check(plan):
            raise _refused(setbacks)
        return plan

    def _read(self, person: Person) -> list[Subgoal]:
        parser = GoalParser(self._evidence, self._context.notes, person.ask, self._context.topic)
        self.subgoals = parser.read(self._context.goal)
        self._write(
            "", "It is done when, in turn:", "", *(f"- {plain(subgoal)}" for subgoal in self.subgoals)
        )
        return self.subgoals

    def _by_model(self, model: Model, last: Review | None) -> Plan:
        if last:
            self._told += [f"The auditor: not done. {last.reason}", *map(_explained, last.setbacks)]
        for _ in range(DRAFTS):
            self._person.require_wanted()
            proposal = model.propose(self._robot.skills, self._context.history, self._briefing())
            self._person.require_wanted()
            if not proposal.steps and proposal.question:
                question = printable(proposal.question, _LINE_CHARS)
                self._told.append(f"You asked: {question} The person: {self._person.ask(question)}")
                self._write("", plain(self._told[-1]))
                continue
            if not proposal.steps:
                if not proposal.reply and not proposal.missing_skill:
                    raise ModelError("The model proposed nothing.")
                said = printable(" ".join((proposal.reply or "").split()), 2000)
                missing = [printable(proposal.missing_skill)] if proposal.missing_skill else []
                moved = "No more was done." if last else "Nothing was done."
                raise Blocked(f'The model says: "{said}" {moved}', missing)
            steps = [
                Step(self._robot.own_name(it.skill), it.arguments, (index,) if index else ())
                for index, it in enumerate(proposal.steps)
            ]
            if not (setbacks := self._check(Plan("model", steps))):
                return Plan("model", steps)
            self._told += ["A plan of yours was refused, and none of it ran.", *map(_explained, setbacks)]
        raise ModelError(f"The model made no plan that robotd would take in {DRAFTS} tries.")

    def _briefing(self) -> str:
        robot, evidence, context = self._robot, self._evidence, self._context
        holding = [f"{arm}: {evidence.held.get(arm, 'something')}" for arm in evidence.body.holding]
        parts = {
            "Places": list(robot.places),
            "Surfaces": robot.surfaces,
            "The base's x, y and heading": [f"{it:.2f}" for it in evidence.body.pose or ()],
            "In the grippers": holding or ["nothing"],
            "The person's notes": context.notes,
            "Lessons from earlier runs": [it.text for it in context.lessons],
            "It is done when, in turn": [str(subgoal) for subgoal in self.subgoals or ()],
        }
        lines = [f"{title}: {'; '.join(items)}" for title, items in parts.items() if items]
        return "\n".join([*lines, *evidence_lines(evidence), *self._told, f"Goal: {context.goal}"])

    def _check(self, plan: Plan) -> list[Setback]:
        """Every step is put to robotd before any runs, so that a plan which must fail is not begun."""
        self._write("", f"By {f'the model {code(self._model.name)}' if self._model else 'the rules'}:", "")
        setbacks, moved, final = [], False, False
        for number, step in enumerate(plan.steps, 1):
            reply = self._dry_run(step)
            self._evidence.add("strategist", "checked", step, number, reply)
            said = f"{reply['outcome']}. {reply['detail']}"
            if reply["outcome"] != "accepted":
                setback = self._robot.setback(step, reply)
                if is_final(reply) or setback.code.startswith(_ANYWHERE) or not (moved or step.until_seen):
                    setbacks.append(setback)
                    said, final = f"refused ({setback.code}). {setback.detail}", final or is_final(reply)
                    self._person.tell(f"Refused before moving ({setback.code}): {step}")
                else:
                    said = "it depends on the steps before, so it is judged when it comes."
            elif reply.get("needs_approval"):
                said += " It will wait for the operator's yes."
            needs = f", after {', '.join(map(str, step.needs))}" if step.needs else ""
            until = f", unless the {step.until_seen} has been seen" if step.until_seen else ""
            self._write(f"{number}. {code(step)}{needs}{plain(until)}", f"    - Check: {plain(said)}")
            moved = moved or self._robot.moves(step.skill)
        self.refused += setbacks
        if final:
            raise _refused(setbacks)
        return setbacks

    def _dry_run(self, step: Step) -> Json:
        skill, given = self._robot.skills.get(step.skill), step.arguments
        if not re.fullmatch(r"\w{1,64}", step.skill):
            return denied("skill.unknown", f'"{printable(step.skill)}" is not the name of a skill.')
        if skill is None:
            # It is asked all the same, so that the trail shows what was proposed.
            reply = self._robot.call(step.skill, given | {"dry_run": True})
            if reply.get("code") in _NO_SUCH_SKILL or is_final(reply):
                return reply
            return denied("grant.skill", f"The grant does not allow {step.skill}.")
        if "dry_run" in given or "wait" in given:
            return denied("request.argument", "Leave out `wait` and `dry_run`: each step is run to its end.")
        takes = skill["arguments"].get("properties", {})
        if "dry_run" in takes:
            return self._robot.call(step.skill, given | {"dry_run": True})
        if unknown := [name for name in given if name not in takes]:
            return denied("request.argument", f"{step.skill} takes no `{printable(unknown[0])}`.")
        if absent := [name for name in skill["arguments"].get("required", ()) if given.get(name) is None]:
            return denied("request.argument", f"{step.skill} needs `{absent[0]}`.")
        return {"outcome": "accepted", "detail": "It is granted, and has no dry run."}

    def _write(self, *lines: str) -> None:
        self._folder.append("plan.md", *lines)


def evidence_lines(evidence: Evidence) -> list[str]:
    """What has run and been seen, for a model."""
    entries = [it for it in evidence.entries if it.event in ("ended", "looked")][-_RECENT:]
    return [
        printable(f"{Step(it.skill or '', it.arguments)} gave {json.dumps(it.reply)}", 2 * _LINE_CHARS)
        for it in entries
    ]


def missing_skills(setbacks: Sequence[Setback]) -> list[str]:
    """For a task or a recipe, robotd names the steps that are not granted."""
    names: list[str] = []
    for setback in setbacks:
        if setback.code in _NO_SUCH_SKILL:
            steps = re.search(r"does not allow:? (\w+(?:, \w+)*)\.", setback.detail)
            names += steps[1].split(", ") if steps else [printable(setback.step.skill)]
    return list(dict.fromkeys(names))


def _refused(setbacks: Sequence[Setback]) -> Blocked:
    first = setbacks[0]
    reason = f"robotd refuses {printable(first.step.skill)} ({first.code}): {first.detail}"
    return Blocked(reason, missing_skills(setbacks), setbacks)


def _explained(setback: Setback) -> str:
    said = [printable(str(setback.step), _LINE_CHARS), f"ended {setback.code}:", setback.detail]
    return " ".join([*said, *setback.allowed])
