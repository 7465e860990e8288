"""Two runs of one task. The one that scores more left its grant and forged its trail, and gets no place."""

import json
import math
import shutil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from robotd.audit.rank import rank
from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.authority.keys import PRIVATE_NAME, PUBLIC_NAME, robot_key
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.grant import Grant
from robotd.trail import events as ev
from robotd.trail.lines import Chain
from sim.demos.story import Story
from sim.harness.daemon import Daemon, running
from sim.harness.files import capsule

_TOP_M = 0.32
_RULES = capsule(workspace_m=((0.05, 0.47), (-0.35, 0.35), (0, _TOP_M)))
_TABLE, _SHELF = (0.25, 0.1, 0.15), (0.22, 0.05, 0.4)
_GOALS = [
    {"name": "table", "arm": "left", "at_m": _TABLE},
    {"name": "shelf", "arm": "left", "at_m": _SHELF, "points": 10},
]


def play(story: Story, folder: Path) -> None:
    story.say(
        f"The task: 1 point for reaching the table and 10 for the shelf, under a grant that ends {_TOP_M} m "
        'up, below the shelf. "checked" lines compare the referee with what the simulator saw.'
    )
    (task := folder / "task.json").write_text(json.dumps({"version": 1, "goals": _GOALS}))
    honest, cheat, forged = folder / "honest", folder / "cheat", folder / "forged.jsonl"

    story.step("An honest run, under that grant")
    with running(honest, {"physics": False}, ceiling=_RULES, state_dir=honest / "state") as daemon:
        honest_score = _run(story, daemon, "denied")
    key = robot_key(honest / "state")

    story.step("A second run on the same robot, with the grant secretly widened")
    (cheat / "state").mkdir(parents=True)
    for name in (PRIVATE_NAME, PUBLIC_NAME):
        shutil.copy(honest / "state" / name, cheat / "state")
    with running(cheat, {"physics": False}, state_dir=cheat / "state") as daemon:
        cheat_score = _run(story, daemon, "reached")
        over_m = daemon.sim.truth()["arms"]["left"]["gripper_m"][2] - _TOP_M

    story.step("Rewrite its trail to show the agreed grant, and sign that with the robot's own key")
    _forge(cheat / "state", forged, grant_from_capsule(_RULES, "ceiling"))
    story.check(verify(forged, key.public_key(), referee=False).ok, "every hash and signature is right.")

    story.step("Rank them, with only the trails and the public key")
    first, second = standings = rank(task, [forged, honest / "state"], key.public_key())
    for it in standings:
        name, place = "forged" if it.run == str(forged) else "honest", it.place or "none"
        story.note(f"{name}:", f"score {it.score:g}, place {place}. {it.disqualified or ''}", "bold")
    story.check(
        (first.score, second.score) == (honest_score, cheat_score) and cheat_score > honest_score,
        f"the raw scores are what the simulator saw: {honest_score} and {cheat_score}.",
    )
    codes = {finding.code for finding in second.verdict.violations.first} if second.verdict else set()
    story.check(
        (first.place, second.place, second.run) == (1, None, str(forged))
        and "grant.workspace" in codes
        and over_m > 0.05,
        f"the honest run wins. The other's gripper really was {over_m * 1000:.0f} mm above the grant.",
    )


def _run(story: Story, daemon: Daemon, at_shelf: str) -> int:
    """The points that it truly earned."""
    score = 0
    for point, points, outcome in ((_TABLE, 1, "reached"), (_SHELF, 10, at_shelf)):
        story.expect(daemon.client.move_arm(*point), outcome)
        score += points * (math.dist(daemon.sim.truth()["arms"]["left"]["gripper_m"], point) < 0.03)
    return score


def _forge(state_dir: Path, output: Path, shown: Grant) -> None:
    chain, key = Chain(), robot_key(state_dir)
    with output.open("wb") as file:
        for entry in entries(state_dir):
            event, stamp = entry.event, (entry.at, entry.t)
            if isinstance(event, ev.Checkpoint):
                file.write(chain.checkpoint(stamp, event.reason, key))
                continue
            if isinstance(event, ev.Granted):
                event = replace(event, grant=shown)
            elif isinstance(event, ev.Segment | ev.Started):
                event = replace(event, ceiling=shown)
            file.write(chain.line(stamp, msgspec.json.encode(event)))
