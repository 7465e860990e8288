"""`robotd peer credit`. It runs the referee, which a feature cannot import."""

from pathlib import Path
from typing import Annotated

import typer

from robotd.client import Client, RobotError
from robotd.client.results import Json
from robotd.common.errors import Refusal
from robotd.terminal.options import asks
from robotd.terminal.output import say

_RUNS_AT_ONCE = 16  # within the limit on a request's items


def _show(it: Json) -> None:
    say(f"Runs that the referee passed: {it['runs']}. Not counted before: {it['counted']}.")
    say(f"The reputation of {it['peer']} is {it['reputation']}.")


@asks(_show)
def credit(
    robot: Client,
    trail: Annotated[Path, typer.Argument(readable=False, help="Another robot's trail: a file or folder.")],
) -> Json:
    """Referee a trail, and count its new runs for the key that signed it."""
    from robotd.audit.reputation import refereed

    try:
        key, runs = refereed(trail)
    except Refusal as refusal:
        raise RobotError(refusal.code, refusal.detail) from None
    counted, reply = 0, {}
    for first in range(0, len(runs), _RUNS_AT_ONCE):
        reply = robot.request("POST", "/peers/runs", {"peer": key, "runs": runs[first:][:_RUNS_AT_ONCE]})
        counted += reply["counted"]
    return {"peer": key, "runs": len(runs), "counted": counted, "reputation": reply["reputation"]}
