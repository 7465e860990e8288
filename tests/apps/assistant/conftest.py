"""A toy robot for the roles' logic, and a real daemon for all that crosses the wire."""

import io
import os
from pathlib import Path

import msgspec
import pytest

from robotd.apps.assistant.assistant import Assistant
from robotd.apps.assistant.memory import Memory
from robotd.apps.assistant.model import Model
from robotd.apps.assistant.plans import Person
from robotd.cli.app import invoke
from robotd.client import BadRequest, Health, NotFound
from robotd.common.chat_model import Endpoint, Settings
from robotd.dispatch.ports import Rejected
from robotd.dispatch.validation import validate
from robotd.envelope.capsule import to_capsule
from robotd.envelope.grant import Grant, HeadGrant
from robotd.gateway.catalog import built_in
from robotd.gateway.http.openapi import summarise
from sim.harness.scripted import NAME

ROOT = Path(__file__).parents[3]
PLACES = {"start": [1, 1, 0], "counter": [2, 1, 0], "table": [2, 2, 1.57]}


class Toy:
    """Answers as a Client does, with robotd's own schemas. A thing is on a surface, in "left", or gone.

    `after[skill]` lists what to do after each of its next real calls, and `instead[skill]` replies to give.
    """

    def __init__(self):
        self.things = {"red cup": "counter", "blue cup": "counter"}
        self.granted = {skill.name for skill in built_in()}
        self.pose, self.state, self.sent, self.after, self.instead = PLACES["start"], "enabled", [], {}, {}

    def skills(self):
        return [msgspec.to_builtins(summarise(it)) for it in built_in() if it.name in self.granted]

    def health(self):
        return Health(True, self.state)

    def stop_motion(self):
        self.sent.append(("stop_motion", {}))

    def estop(self):
        self.state = "stopped"
        return self.state

    def actions(self):
        return [name for name, _ in self.sent if built_in().find(name).effect != "sense"]

    def call(self, skill, /, **arguments):
        try:
            validate(arguments, built_in().find(skill).arguments, skill)
        except Rejected as it:
            raise (NotFound if it.status == 404 else BadRequest)(it.code, it.detail) from None
        if skill not in self.granted:
            return {"outcome": "denied", "code": "grant.skill", "detail": f"It does not allow {skill}."}
        if arguments.pop("dry_run", False):
            if skill == "place" and not self._held():
                return {"outcome": "denied", "code": "task.empty_handed", "detail": "It holds nothing."}
            return {"outcome": "accepted", "detail": "A dry run."}
        self.sent.append((skill, arguments))
        if self.instead.get(skill):
            return self.instead[skill].pop(0)
        reply = getattr(self, f"_{skill}", lambda **_: {"outcome": "reached", "detail": "Done."})(**arguments)
        if self.after.get(skill):
            self.after[skill].pop(0)()
        return reply

    def _held(self):
        return next((name for name, where in self.things.items() if where == "left"), None)

    def _read_room(self):
        return {"ok": True, "places": PLACES, "surfaces": {"counter": {}, "table": {}}}

    def _read_grant(self):
        narrow = Grant("narrow", head=HeadGrant((-20, 20), (-25, 70), 60))
        return {"ok": True, "head": to_capsule(narrow)["actuation"]["head"]}

    def _observe(self):
        base = dict(zip(("x", "y", "heading"), self.pose, strict=True))
        return {"ok": True, "arms": {"left": {"grip": "held" if self._held() else "empty"}}, "base": base}

    def _list_visible_items(self):
        return {"items": [name for name, where in self.things.items() if PLACES.get(where) == self.pose]}

    def _locate_object(self, name, surface=None, **_):
        where = self.things.get(name)
        seen = {"outcome": "found", "detail": f"It is on the {where}.", "height_m": 0.1}
        if where in PLACES and PLACES[where] == self.pose and surface in (None, where):
            return seen | {"surface": where, "world": {"x": 2, "y": 2, "z": 0.9}}
        return {"outcome": "not_found", "code": "locate.unseen", "detail": "It is not in view."}

    def _go_to(self, place=None, x=None, y=None, heading=0, **_):
        self.pose = PLACES[place] if place else [x, y, heading]
        return {"outcome": "reached", "detail": "Arrived."}

    def _pick(self, name, **_):
        if name == "cup":
            return {"outcome": "stalled", "code": "vision.rejected", "detail": "Name a colour."}
        if self.things.get(name) not in PLACES:
            return {"outcome": "stalled", "code": "task.not_found", "detail": f"There is no {name}."}
        self.pose, self.things[name] = PLACES[self.things[name]], "left"
        return {"outcome": "reached", "detail": "Held.", "arm": "left", "grip": "held"}

    def _place(self, surface, **_):
        if not self._held():
            return {"outcome": "denied", "code": "task.empty_handed", "detail": "It holds nothing."}
        self.pose, self.things[self._held()] = PLACES[surface], surface
        world = {"x": 2, "y": 2, "z": 0.9}
        return {"outcome": "reached", "detail": "Set down.", "arm": "left", "grip": "empty", "world": world}

    def _release_arm(self, **_):
        self.things.pop(self._held(), None)
        return {"outcome": "reached", "detail": "Open."}


class Asker(Person):
    """Gives `answers` in turn, and keeps what it was `told` and `asked`."""

    def __init__(self, *answers):
        self.told, self.asked, left = [], [], list(answers)
        super().__init__(self.told.append, lambda it: self.asked.append(it) or (left and left.pop(0)) or None)


@pytest.fixture(autouse=True)
def no_model_of_the_users(monkeypatch, tmp_path):
    """No test may contact an endpoint that it did not start, or write to a real home."""
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ROBOTD_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "robotd" / "agent"


@pytest.fixture
def toy():
    return Toy()


@pytest.fixture
def person():
    return Asker


@pytest.fixture
def pauses():
    return []


@pytest.fixture
def assistant(toy, home, pauses):
    """assistant(script): on the toy, with that scripted model or with none."""

    def make(script=None, style="auto", client=toy, **options):
        model = script and Model(
            Endpoint(Settings(script.url, NAME, "sk-secret", style), sleep=pauses.append)
        )
        return Assistant(client, Memory(home), model, **options)

    return make


@pytest.fixture
def robotd(capsys, monkeypatch):
    """The command line, in this process. Gives the exit status and the output."""

    def run(*arguments, text=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(text))
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            invoke([*map(str, arguments)])
        return ended.value.code, capsys.readouterr().out

    return run
