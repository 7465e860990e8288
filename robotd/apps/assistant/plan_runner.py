"""Runs a plan, observes after each action, and writes summary.md. The trace calls this `worker`."""

from robotd.apps.assistant.evidence import Entry, Evidence
from robotd.apps.assistant.folder import RunFolder, code, plain
from robotd.apps.assistant.plans import Blocked, Person, Plan, Step
from robotd.apps.assistant.robot import CONTACTS, is_final
from robotd.common.schema import printable

_OPENERS = ("release_arm", "set_gripper")


class PlanRunner:
    def __init__(self, evidence: Evidence, folder: RunFolder, person: Person) -> None:
        self._evidence, self._robot, self._folder, self._person = evidence, evidence.robot, folder, person

    def work(self, plan: Plan) -> None:
        """Raises Blocked if the person ends it. What the steps came to is for the checker to say."""
        evidence, worked, ended = self._evidence, set[int](), False
        self._write("", f"## Attempt {evidence.attempt}", "")
        for number, step in enumerate(plan.steps, 1):
            if step.until_seen and any(evidence.sightings(step.until_seen)):
                continue
            if ended or not worked.issuperset(step.needs):
                evidence.add("worker", "skipped", step, number)
                self._write(f"- Step {number}, {code(step)}: not run, since an earlier one failed.")
                continue
            entry = self._run(step, number)
            ended = is_final(entry.reply) or entry.reply.get("code") in CONTACTS
            if entry.worked:
                worked.add(number)

    def _run(self, step: Step, number: int) -> Entry:
        evidence = self._evidence
        self._require_safe(step)
        asks = self._robot.skills[step.skill]["needs_approval"]
        waits = " (it waits for the operator's yes)" * asks
        self._person.tell(f"{number}. {step}{waits}")
        evidence.add("worker", "sent", step, number)
        self._person.require_wanted()
        reply = self._robot.call(step.skill, step.arguments)
        entry = evidence.add("worker", "ended", step, number, reply)
        said = printable(str(reply.get("detail", reply)), 1000)
        outcome = " ".join(filter(None, [reply.get("outcome", "read"), reply.get("code")]))
        self._person.tell(f"   {outcome}: {said}")
        self._write(f"- Step {number}, {code(step)}: {plain(outcome)}. {plain(said)}")
        if self._robot.moves(step.skill):
            self._observe(entry)
        return entry

    def _observe(self, entry: Entry) -> None:
        body = self._evidence.observe("worker")
        seen = [f"the {arm} gripper is {grip}" for arm, grip in body.grips.items()]
        seen += [f"the base is at ({body.pose[0]:.2f}, {body.pose[1]:.2f})"] if body.pose else []
        self._write(f"    - Afterwards {', '.join(seen) or 'nothing could be read'}.")
        if entry.worked and entry.thing:
            look = self._evidence.look(
                "worker", entry.thing, entry.arguments["surface"], entry.reply.get("world")
            )
            if look:
                self._write(f"    - {plain(look.get('detail'))}")

    def _require_safe(self, step: Step) -> None:
        """robotd cannot know whether a hand is under what it lets go of."""
        arm = step.arguments.get("arm") or "left"
        opens = step.skill in _OPENERS or (step.skill == "grasp_arm" and step.arguments.get("force") == 0)
        if opens and arm in (*self._evidence.body.holding, *self._evidence.held):
            thing = self._evidence.held.get(arm, "thing")
            question = f"The {thing} in the {arm} gripper will fall unless something holds it. Let go?"
            if not self._person.agrees(question):
                raise Blocked(f"The {arm} gripper holds on, as you said.")

    def _write(self, *lines: str) -> None:
        self._folder.append("summary.md", *lines)
