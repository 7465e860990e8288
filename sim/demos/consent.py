"""An agent asks on the robot's screen before it fetches the cup, and obeys the answer."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from robotd.audit.reading import entries
from robotd.client import Client, NotAllowed, Result
from robotd.features.display.events import Touched
from sim.demos import watch
from sim.demos.story import Broken, Story
from sim.harness.daemon import Daemon
from sim.harness.fetching import on_the_table
from sim.harness.files import capsule
from sim.harness.screen import Touchscreen
from sim.harness.seeing import seeing

YES, NO = "Yes, please", "No, thanks"

_CUP, _QUESTION = "red cup", "Shall I bring the red cup to the table?"
_FETCHING = ("pick", "place", "go_to", "locate_object", "move_base", "move_head", "move_arm")
_SKILLS = (*_FETCHING, "grasp_arm", "set_gripper", "show_prompt", "show_text", "read_touch")


@dataclass
class Stage:
    daemon: Daemon
    screen: Touchscreen
    agent: Client


def play(story: Story, folder: Path) -> None:
    story.say(
        "An agent holds a token to fetch, to ask on the robot's screen, and to read the answer. This demo "
        f"plays the screen, and the person who taps it. {story.detector_note}"
    )
    with staged(folder, story.detector) as stage:
        refused = be_refused(story, stage)
        _fetch(story, stage, be_allowed(story, stage, refused))
    story.step("Read the trail")
    taps = [it.event.option for it in entries(stage.daemon.state_dir) if isinstance(it.event, Touched)]
    story.check(taps == [NO, YES], f"it holds these taps, and no others: {'; '.join(taps)}.")


@contextmanager
def staged(folder: Path, detector: str) -> Iterator[Stage]:
    with seeing(folder, detector) as (daemon, _, _), Touchscreen(daemon.state_dir) as screen:
        token = daemon.client.issue_token("butler", capsule(_SKILLS), 3600).token
        with Client(daemon.url, token) as agent:
            yield Stage(daemon, screen, agent)


def _obey(agent: Client) -> Result:
    """All of the agent's judgement. Silence is a no."""
    if agent.read_touch(timeout_s=30) != YES:
        return agent.show_text("All right. I will stay here.")
    agent.show_text("On my way.").check()
    return agent.pick(_CUP, wait=False)


def _ask(story: Story, stage: Stage) -> int:
    story.expect(stage.agent.show_prompt(_QUESTION, [YES, NO]), "reached")
    frame = stage.screen.frame
    buttons = "  ".join(f"[{option}]" for option in frame["what"]["options"])
    story.note("screen:", f"{frame['by']['subject']} asks: {frame['what']['content']}  {buttons}", "green")
    return int(frame["version"])


def be_refused(story: Story, stage: Stage) -> int:
    """Gives the version of the prompt that was refused."""
    story.step("The agent asks, and tries to answer for the person")
    version = _ask(story, stage)
    try:
        stage.agent.request("POST", "/display/touch", {"option": YES, "version": version})
    except NotAllowed as error:
        story.note(f"refused ({error.code}):", error.detail, "yellow")
    story.check(stage.agent.read_touch() == "", "there is no answer to read.")

    story.step(f'The person taps "{NO}"')
    if not stage.screen.tap(NO)["ok"]:
        raise Broken("The tap should have counted.")
    result, moved_m, wheel_speeds = watch.without_motion(stage.daemon.sim, lambda: _obey(stage.agent))
    story.note("screen:", stage.screen.frame["what"]["content"], "green")
    story.check(
        result.outcome == "reached" and moved_m < 0.005 and not wheel_speeds,
        f"{wheel_speeds} wheel speeds on the wire; nothing shifted over {moved_m * 1000:.1f} mm.",
    )
    return version


def be_allowed(story: Story, stage: Stage, earlier: int) -> Result:
    """Gives the fetch that has begun."""
    story.step("The agent asks again, and a late tap on the first question arrives")
    _ask(story, stage)
    late = stage.screen.tap(YES, earlier)
    story.check(not late["ok"] and stage.agent.read_touch() == "", late.get("detail", "The tap counted."))

    story.step(f'The person taps "{YES}"')
    stage.screen.tap(YES)
    return story.expect(_obey(stage.agent), "accepted")


def _fetch(story: Story, stage: Stage, picking: Result) -> None:
    sim, agent = stage.daemon.sim, stage.agent
    stood = sim.truth()["cup"]["position_m"]
    story.expect(agent.job(picking).wait(), "reached")
    story.expect(agent.place("table"), "reached")
    agent.show_text("Your cup is on the table.").check()
    story.note("screen:", stage.screen.frame["what"]["content"], "green")
    truth = sim.truth()
    carried_m = math.dist(stood, truth["cup"]["position_m"])
    story.check(on_the_table(truth), f"the cup stands on the table, {carried_m:.1f} m from where it was.")
