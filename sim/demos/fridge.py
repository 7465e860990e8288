"""Drive to a named place, around a keep-out, and report on the screen what is there."""

import math
import time
from pathlib import Path

from robotd.client import Client
from sim.demos.story import Story
from sim.harness.files import capsule
from sim.harness.screen import Touchscreen
from sim.harness.seeing import seeing
from sim.plant import Box
from sim.scene import FRIDGE_M, Prop, Scene

PHOTO = Path("robotd-fridge.jpg")

_SKILLS = ("read_room", "go_to", "move_base", "move_head", "list_visible_items", "read_camera", "show_report")
_BOWL_M = [[0.8, 1.0], [1.25, 1.45], [0.0, 0.3]]
_START = (1.3, 0.6, math.pi / 2)
_STOCK = (
    Prop("bottle", "green", (-0.2, 1.88, 0.9)),
    Prop("ball", "red", (-0.18, 2.05, 0.9)),
    Prop("cup", "blue", (-0.18, 2.2, 0.9)),
)
# What each detector may call them. The model does not name colours.
_NAMES = {"bottle": {"bottle"}, "ball": {"ball", "apple", "tomato"}, "cup": {"cup", "can", "jar"}}


def play(story: Story, folder: Path) -> None:
    grant = capsule(_SKILLS, keep_out=[{"name": "cat's bowl", "frame": "floor", "box_m": _BOWL_M}])
    story.say(f"The config names the fridge, and the cat's bowl is a keep-out. {story.detector_note}")
    world = {
        "boxes": [Box("bowl", _BOWL_M, solid=False)],
        "scene": Scene(fridge=True, props=_STOCK, light=(-0.8, 0.2, -1.0)),
        "start_pose": _START,
    }
    with seeing(folder, story.detector, world, local=grant) as (daemon, _, _), Client(daemon.url) as robot:
        x, y, _ = robot.read_room()["places"]["fridge"]
        story.step("Drive straight at the fridge")
        story.expect(robot.move_base(x, y), "denied", "grant.keep_out")

        story.step("Ask for it by name")
        job, deepest_m = robot.job(robot.go_to("fridge", wait=False)), 0.0
        while (result := job.poll()).outcome == "accepted":
            deepest_m = max(deepest_m, daemon.sim.penetration_m(_BOWL_M))
            time.sleep(0.1)
        story.expect(result, "reached")
        base = daemon.sim.truth()["base"]
        off_m = math.dist((base["x"], base["y"]), (x, y))
        story.check(
            off_m < 0.03 and not deepest_m,
            f"the cart stands {off_m * 1000:.0f} mm from the place and {base['x'] - FRIDGE_M[0][1]:.2f} m "
            f"from the fridge, and went {deepest_m * 1000:.0f} mm into the keep-out.",
        )

        story.step("Look inside")
        robot.move_head(0, 20).check()
        items = robot.list_visible_items()
        story.note("sees:", ", ".join(items) or "nothing", "green")
        stock = {f"{it.colour} {it.shape}": {f"{it.colour} object", *_NAMES[it.shape]} for it in _STOCK}
        listed = [name for name, words in stock.items() if words & set(items)]
        story.check(
            len(listed) >= (len(stock) if story.detector == "colour" else 1),
            f"it holds a {', a '.join(stock)}. The list has {len(listed)} of the {len(stock)}.",
        )
        _report(story, daemon.state_dir, robot, items)


def _report(story: Story, state_dir: Path, robot: Client, items: list[str]) -> None:
    story.step("Put the photo and the list on the robot's screen")
    with Touchscreen(state_dir) as screen:
        photo = robot.read_camera()
        story.expect(robot.show_report(photo, items, "In the fridge"), "reached")
        shown = screen.frame["what"]
        story.check(
            (shown["kind"], shown.get("items"), screen.media) == ("report", items, photo),
            f"the screen got a report of {len(items)} items, and the camera's {len(photo) // 1000} kB photo.",
        )
    try:
        PHOTO.write_bytes(screen.media)
        story.say(f"\nThe report's photo is in {PHOTO.absolute()}.")
    except OSError as error:
        story.say(f"\nThe photo could not be saved in this folder: {error.strerror}. Run it from another.")
