"""Making a plan with no model: from the subgoals that are still open to steps."""

from collections.abc import Sequence

from robotd.apps.assistant.evidence import Evidence
from robotd.apps.assistant.memory import Lesson
from robotd.apps.assistant.plans import Blocked, Finding, Person, Plan, Step, Subgoal, is_a, words
from robotd.client.results import Json

# Failures that the same steps may well get past. The rules have no answer to any other.
PASSING = (
    *("task.missed", "task.dropped", "task.lost", "task.unverified", "base.missed", "locate.moving"),
    *("motion.stale", "motion.expired", "control.busy", "route.busy", "vision.timeout", "vision.rejected"),
    "task.empty_handed",
)
_SKIDS, _CAREFUL_MPS = ("base.slipping", "base.missed"), 0.1
# Pan and tilt in degrees. Two sweeps of a 70 degree lens cover the half circle ahead, at table height.
_GAZES = {"left": (45, 15), "right": (-45, 15), "up": (0, -15), "down": (0, 45), "ahead": (0, 15)}
_SWEEP = ((30, 25), (-30, 25))
_MOST_STOPS = 4


class Rules:
    def __init__(self, evidence: Evidence, person: Person, lessons: Sequence[Lesson]) -> None:
        self._evidence, self._robot, self._person = evidence, evidence.robot, person
        self._lessons = lessons
        self._names: dict[str, str] = {}
        self._steps: list[Step] = []
        self._in_hand: dict[str, tuple[str | None, int | None]] = {}  # to its arm, or the step that picks it

    def plan(self, subgoals: Sequence[Subgoal], findings: Sequence[Finding]) -> Plan:
        """Picks up from the first subgoal that is not met. Raises Blocked."""
        met = [finding.met for finding in findings] or [False] * len(subgoals)
        self._clarify(subgoals)
        self._steps = []
        self._in_hand = {name: (arm, None) for arm, name in self._evidence.held.items()}
        for subgoal, is_met in zip(subgoals, met, strict=True):
            if not is_met or (subgoal.kind == "go" and self._steps):
                self._plan_for(subgoal)
        return Plan("rules", self._steps)

    def _clarify(self, subgoals: Sequence[Subgoal]) -> None:
        """A detector that cannot take a name is a question of which thing was meant."""
        last = next((it for it in reversed(self._evidence.ended()) if not it.worked), None)
        if (
            not last
            or last.reply.get("code") != "vision.rejected"
            or last.attempt + 1 < self._evidence.attempt
        ):
            return
        for thing in dict.fromkeys(subgoal.thing for subgoal in subgoals if subgoal.thing):
            if self._names.get(thing, thing) == last.arguments.get("name"):
                answer = words(
                    self._person.ask(f"Which {thing}? The detector needs more, such as its colour.")
                )
                told = [word for word in answer if word not in ("the", "a", "one", "it", "is", *words(thing))]
                self._names[thing] = " ".join([*told, thing])

    def _add(self, skill: str, arguments: Json, *needs: int | None, until_seen: str | None = None) -> int:
        """A step needs the last one that was not part of a search, and those given."""
        sure = [number for number, step in enumerate(self._steps, 1) if not step.until_seen]
        given = {name: value for name, value in arguments.items() if value is not None}
        self._steps.append(Step(skill, given, tuple(sorted({*sure[-1:], *filter(None, needs)})), until_seen))
        return len(self._steps)

    def _plan_for(self, subgoal: Subgoal) -> None:
        thing = subgoal.thing and self._names.get(subgoal.thing, subgoal.thing)
        if subgoal.kind == "look":
            if subgoal.where:
                self._add("move_head", self._gaze(*_GAZES[subgoal.where]))
            self._add("list_visible_items", {})
        elif subgoal.kind == "find" and thing:
            self._search(thing, subgoal.source)
        elif subgoal.kind == "go":
            spot = dict(zip(("x", "y", "heading"), subgoal.pose or (), strict=False))
            self._add("go_to", ({"place": subgoal.text} if subgoal.text else spot) | self._pace())
        elif subgoal.kind == "hold" and thing:
            self._take(thing, subgoal.source)
        elif subgoal.kind == "put":
            arm, picked = self._in_hand.pop(self._take(thing, subgoal.source)) if thing else (None, None)
            if not arm and picked and self._in_hand:
                raise Blocked(
                    f"Put down the {next(iter(self._in_hand))} first, or ask for one thing at a time."
                )
            self._add("place", {"surface": subgoal.where, "arm": arm} | self._pace(), picked)
        elif subgoal.kind == "free":
            self._let_go()
        elif subgoal.kind == "say":
            self._add("speak", {"text": subgoal.text})
        elif subgoal.call:
            self._add(self._robot.own_name(subgoal.call.skill), subgoal.call.arguments)

    def _take(self, thing: str, source: str | None) -> str:
        """The name that it is in hand under. Once it has been moved, it may be anywhere."""
        if name := next((name for name in self._in_hand if is_a(name, thing)), None):
            return name
        moved = any(it.worked and is_a(it.arguments["name"], thing) for it in self._evidence.ended("pick"))
        arguments = {"name": thing, "surface": None if moved else source} | self._pace()
        self._in_hand[thing] = None, self._add("pick", arguments)
        return thing

    def _let_go(self) -> None:
        if any(arm is None for arm, _ in self._in_hand.values()):
            raise Blocked("Ask it to let go once it holds the thing, and you are ready to take it.")
        for arm in dict.fromkeys([*self._evidence.body.holding, *self._evidence.held]):
            self._add("release_arm", {"arm": arm})
        self._in_hand.clear()

    def _search(self, thing: str, surface: str | None) -> None:
        """From here, and then from each place that has a surface's name."""
        robot, looking = self._robot, {"name": thing, "surface": surface}
        stops = [it for it in robot.surfaces if it in robot.places and surface in (None, it)][:_MOST_STOPS]
        self._add("locate_object", looking)
        for stop in (None, *stops) if "go_to" in robot.skills else (None,):
            there = None
            if stop:
                there = self._add("go_to", {"place": stop} | self._pace(), until_seen=thing)
            if "move_head" in robot.skills:
                for gaze in _SWEEP:
                    turned = self._add("move_head", self._gaze(*gaze), there, until_seen=thing)
                    self._add("locate_object", looking, turned, until_seen=thing)
            elif stop:
                self._add("locate_object", looking, there, until_seen=thing)

    def _gaze(self, pan: float, tilt: float) -> Json:
        allowed = self._robot.read("read_grant").get("head") or {}
        gaze = {}
        for name, angle in (("pan", pan), ("tilt", tilt)):
            span = allowed.get(f"{name}_deg", {"min": angle, "max": angle})
            gaze[name] = max(span["min"], min(span["max"], angle))
        return gaze

    def _pace(self) -> Json:
        codes = [it.code for it in self._lessons] + [it.reply.get("code") for it in self._evidence.ended()]
        return {"speed": _CAREFUL_MPS} if any(code in _SKIDS for code in codes) else {}
