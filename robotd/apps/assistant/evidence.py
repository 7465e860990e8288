"""What a run has sent and seen, in memory and in trace.jsonl."""

from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from robotd.apps.assistant.folder import RunFolder, now
from robotd.apps.assistant.plans import Step, is_a
from robotd.apps.assistant.robot import Robot, Snapshot
from robotd.client.results import Json

Role = Literal["strategist", "worker", "auditor"]
Event = Literal["checked", "sent", "ended", "skipped", "observed", "looked"]

_NEAR_M = 0.1  # `place` keeps 0.14 m from another of the same name


class Entry(Struct, frozen=True, omit_defaults=True):
    """A line of the trace. `thing` is what a `place` had to set down."""

    version: Literal[1]
    time: str
    attempt: int
    role: Role
    event: Event
    step: int | None = None
    skill: str | None = None
    arguments: Json = {}
    reply: Json = {}
    worked: bool | None = None
    thing: str | None = None
    body: Snapshot | None = None


class Evidence:
    """`held` names what each gripper is believed to hold, and `picked` the arms that took it in this run.

    `handled` has all that has been in hand.
    """

    def __init__(self, robot: Robot, folder: RunFolder, held: dict[str, str]) -> None:
        self.robot, self._folder = robot, folder
        self.entries: list[Entry] = []
        self.attempt = 1
        self.held = dict(held)
        self.picked: set[str] = set()
        self.handled: set[str] = set()
        self.body = Snapshot({})

    def add(
        self, role: Role, event: Event, step: Step, number: int | None = None, reply: Json | None = None
    ) -> Entry:
        """The `reply` of a step that has run also tells whether it worked, and what is now in hand."""
        worked = thing = None
        if reply is not None and event != "checked":
            worked, thing = self.robot.worked(step.skill, reply), self._note_hands(step, reply)
        entry = Entry(
            1,
            now(),
            self.attempt,
            role,
            event,
            number,
            step.skill,
            step.arguments,
            reply or {},
            worked,
            thing,
        )
        self._write(entry)
        return entry

    def observe(self, role: Role) -> Snapshot:
        self.body = self.robot.body()
        for arm, grip in self.body.grips.items():
            if grip != "held":
                self._empty(arm)
        self.handled |= {*self.held.values()}
        self._write(Entry(1, now(), self.attempt, role, "observed", body=self.body))
        return self.body

    def look(self, role: Role, name: str, surface: str | None = None, near: Json | None = None) -> Json:
        """Empty if the grant does not let it look."""
        if not self.robot.may_read("locate_object"):
            return {}
        arguments: Json = {"name": name} | ({"surface": surface} if surface else {})
        arguments |= {"near": near, "within_m": _NEAR_M} if near else {}
        reply = self.robot.read("locate_object", **arguments)
        return self.add(role, "looked", Step("locate_object", arguments), reply=reply).reply

    def ended(self, skill: str | None = None) -> list[Entry]:
        return [it for it in self.entries if it.event == "ended" and skill in (None, it.skill)]

    def sightings(self, thing: str | None) -> Iterator[Entry]:
        for it in self.entries:
            found = it.skill == "locate_object" and it.reply.get("outcome") == "found"
            if found and is_a(it.arguments["name"], thing):
                yield it

    def after(self, entry: Entry) -> list[Entry]:
        return self.entries[next(index for index, it in enumerate(self.entries) if it is entry) + 1 :]

    def _note_hands(self, step: Step, reply: Json) -> str | None:
        arm = reply.get("arm")
        was = self.held.get(arm) if arm else None
        if arm and reply.get("grip") != "held":
            self._empty(arm)
        if arm and step.skill == "pick" and reply.get("outcome") == "reached":
            self.held[arm] = step.arguments["name"]
            self.picked.add(arm)
        if step.skill == "locate_object" and (arm := reply.get("held_by")):
            self.held[arm] = step.arguments["name"]
        self.handled |= {*self.held.values()}
        return was if step.skill == "place" else None

    def _empty(self, arm: str) -> None:
        self.held.pop(arm, None)
        self.picked.discard(arm)

    def _write(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._folder.append("trace.jsonl", msgspec.json.encode(entry).decode())
