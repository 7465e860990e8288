"""Set-up's questions about cameras. Identical ones are told apart by a hand over the lens."""

import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from robotd.body.description import Description
from robotd.common import features
from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.setup.config_file import Changes
from robotd.setup.owner import Owner, confirm

_COVERED = 0.5  # of its brightness before. A guess: a camera's own exposure makes up some of the loss.
_ROTATIONS = {"0": "upright", "90": "on its side", "180": "upside down", "270": "on its other side"}


def find_cameras(owner: Owner, robot: Description, before: Mapping[str, Any]) -> Changes:
    """Tables for those that the config lacks. A camera that fails is left out, and set-up goes on."""
    wanted = "cameras" in features.available() and "cameras" in before.get("features", ["cameras"])
    discovery = features.part("cameras", "discovery") if wanted else None
    if discovery is None:
        return {}
    known: Mapping[str, Any] = before.get("cameras", {})
    # One device has several names: /dev/video0, and others under by-id and by-path.
    taken = {os.path.realpath(str(table.get("source"))) for table in known.values()}
    attached: dict[str, str] = discovery.attached()
    free = {source: title for source, title in attached.items() if os.path.realpath(source) not in taken}
    for path, title in free.items():
        owner.say(f"Found the camera {printable(title)} at {path}", "ok")
    changes: Changes = {}
    for name, (place, rotation) in discovery.places(robot, list(known)).items():
        if owner.attended and (source := _identify(owner, discovery, robot, list(free), name, place)):
            del free[source]
            changes["cameras", name, "source"] = source
            question = "By how many degrees clockwise must its picture be turned?"
            chosen = int(owner.choose(f"camera.{name}.rotation", question, _ROTATIONS, str(rotation)))
            changes["cameras", name, "rotation"] = chosen or None
    if free:
        owner.say("To add the others, run this again in a terminal, or name them under [cameras].", "note")
    return changes


def _identify(
    owner: Owner, discovery: ModuleType, robot: Description, sources: list[str], name: str, place: str
) -> str | None:
    question = f"Is {place} among them?"
    while sources and confirm(owner, f"camera.{name}", question, True):
        if len(sources) == 1:
            return sources[0]
        try:
            before = {source: discovery.brightness(source, robot) for source in sources}
            owner.wait(
                f"camera.{name}.cover", f"Cover the lens of {place} with your hand, and keep it there."
            )
            dark = [it for it in sources if discovery.brightness(it, robot) < _COVERED * before[it]]
        except SetupError as error:
            owner.say(str(error), "warn")
        else:
            if len(dark) == 1:
                owner.say(f"It is {dark[0]}. You can let go.", "ok")
                return dark[0]
            owner.say(f"{len(dark)} cameras went dark. Light the room, and uncover every lens.", "warn")
        question = f"Try {place} again?"
    return None
