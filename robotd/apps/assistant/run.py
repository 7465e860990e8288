"""One run of a goal: it bounds the attempts, keeps the lessons, and has the last word in run.json."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from robotd.apps.assistant.evidence import Evidence
from robotd.apps.assistant.folder import RunFolder, RunRecord, plain
from robotd.apps.assistant.goal_checker import GoalChecker
from robotd.apps.assistant.memory import Lesson, Memory
from robotd.apps.assistant.model import Model
from robotd.apps.assistant.plan_maker import GoalContext, PlanMaker
from robotd.apps.assistant.plan_runner import PlanRunner
from robotd.apps.assistant.plans import Blocked, Person, Review, Setback, Step
from robotd.apps.assistant.robot import CONTACTS, Robot
from robotd.client import Client, RobotError
from robotd.common.errors import SetupError
from robotd.common.schema import printable

ATTEMPTS = 3
_WATCH_S = 0.2  # far less than a person takes to reset and enable
# These say nothing of how to plan.
_NO_LESSON = ("state.", "token.", "estop", "motion.cancelled", "caller.gone", "daemon.", "control.")


@dataclass(frozen=True)
class RunResult:
    """`setbacks` are all that the run met, and `topic` is the thing that "it" would mean next."""

    record: RunRecord
    setbacks: list[Setback]
    folder: Path
    topic: str | None


class Run:
    """One run. Raises RobotError if it cannot begin, and SetupError if its files cannot be kept."""

    def __init__(
        self, client: Client, memory: Memory, person: Person, model: Model | None, context: GoalContext
    ) -> None:
        self._memory, self._person, self._model, self._context = memory, person, model, context
        self._robot, held = Robot(client), memory.read().held
        self._folder = folder = RunFolder(memory.home)
        self._record = RunRecord(1, folder.path.name, context.goal)
        self._evidence = Evidence(self._robot, folder, held)
        self._checker = GoalChecker(context.goal, folder, model)
        self._maker: PlanMaker | None = None
        self._setbacks: list[Setback] = []
        folder.record(self._record)
        folder.append("summary.md", "# Summary", "", f"Goal: {plain(context.goal)}")

    def run(self, attempts: int = ATTEMPTS, dry_run: bool = False) -> RunResult:
        try:
            with self._watching():
                review = self._attempt_all(attempts, dry_run)
        except Blocked as blocked:
            review = self._end(blocked.review)
        except RobotError as error:
            review = self._end(Review("blocked", f"{error.detail} ({error.code})"))
        except BaseException as error:
            self._robot.halt()
            with suppress(SetupError):
                self._close(self._end(Review("blocked", str(error) or "It was interrupted.")), dry_run)
            raise
        return self._close(review, dry_run)

    def _attempt_all(self, attempts: int, dry_run: bool) -> Review:
        evidence, person, review = self._evidence, self._person, None
        evidence.observe("strategist")
        self._maker = maker = PlanMaker(self._context, evidence, self._folder, person, self._model)
        for attempt in range(1, attempts + 1):
            evidence.attempt = attempt
            if review and (bump := next((it for it in review.setbacks if it.code in CONTACTS), None)):
                self._require_clear(bump)
            plan = maker.plan(review)
            self._record = replace(self._record, planner=plan.by)
            if dry_run:
                for number, step in enumerate(plan.steps, 1):
                    person.tell(f"{number}. {step}")
                self._record = replace(self._record, steps=plan.steps)
                return self._end(Review("planned", "robotd would let it begin. Nothing moved."))
            self._record = replace(self._record, attempts=attempt)
            PlanRunner(evidence, self._folder, person).work(plan)
            review = self._checker.review(evidence, maker.subgoals, plan)
            self._checker.write(f"Attempt {attempt}", review)
            self._setbacks += review.setbacks
            if review.verdict != "retry":
                return review
            person.tell(f"Not done yet. {review.reason}")
        assert review
        tries = f"{attempts} attempt{'s' * (attempts > 1)}"
        return self._end(
            replace(review, verdict="blocked", reason=f"It gave up after {tries}. {review.reason}")
        )

    def _require_clear(self, bump: Setback) -> None:
        if not self._person.agrees(f"{bump.detail} Is the way clear of people and things now?"):
            raise Blocked(f"It was not tried again, as you said. {bump}")

    def _end(self, review: Review) -> Review:
        self._checker.write("In the end", replace(review, findings=()))
        return review

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """A goal that was given before or during a stop must not run after it, however slow a model is."""
        client, over = self._robot.client, threading.Event()
        first = client.health().state

        def watch() -> None:
            while not over.wait(_WATCH_S):
                with suppress(RobotError):
                    if (state := client.health().state) != first:
                        self._person.interrupted = f"The robot was {state} meanwhile. Ask again."
                        return

        threading.Thread(target=watch, name="robotd-stop-watch", daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _close(self, review: Review, dry_run: bool) -> RunResult:
        record = replace(
            self._record, verdict=review.verdict, reason=review.reason, missing_skills=[*review.missing]
        )
        if review.verdict == "done":
            record = replace(record, steps=self._what_worked())
        setbacks = [*(self._maker.refused if self._maker else ()), *self._setbacks]
        self._folder.record(record)
        self._folder.append("summary.md", "", f"The auditor's verdict is {review.verdict}. See review.md.")
        if not dry_run:
            try:
                with self._memory.changing() as kept:
                    kept.held = self._evidence.held
                    kept.learn(self._lessons(review, setbacks))
            except SetupError as error:
                self._person.tell(f"Nothing of this run is remembered. {error}")
        subgoals = self._maker.subgoals if self._maker else None
        named = [subgoal.thing for subgoal in subgoals or () if subgoal.thing]
        named += [it.arguments["name"] for it in self._evidence.ended("pick") if it.worked]
        return RunResult(record, setbacks, self._folder.path, named[-1] if named else self._context.topic)

    def _what_worked(self) -> list[Step]:
        """Nothing, if it took several attempts: those steps mend one another, and are no way to do it."""
        worked = [it for it in self._evidence.ended() if it.worked and not self._robot.senses(it.skill or "")]
        once = len({it.attempt for it in worked}) == 1
        return [Step(it.skill or "", it.arguments) for it in worked] if once else []

    def _lessons(self, review: Review, setbacks: list[Setback]) -> list[Lesson]:
        goal, run = printable(self._context.goal, 200), self._record.run
        faults = [
            (it.code, f"{it.step} ended {it.code}. {it.detail}")
            for it in setbacks
            if not it.code.startswith(_NO_LESSON)
        ]
        if review.verdict == "blocked" and review.findings and not review.setbacks:
            faults.append(("goal.unmet", review.reason))
        return [Lesson(run, goal, code, f'In "{goal}": {printable(text, 400)}') for code, text in faults]
