"""`robotd sim` and `robotd demo`. Their work is imported when they run."""

import importlib.util
import json
from pathlib import Path
from typing import Annotated

import typer

from robotd.common.errors import SetupError
from robotd.terminal.setup_errors import guarded
from robotd.terminal.target import simulator_state_dir


def sim(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8900,
    state_dir: Annotated[
        Path | None, typer.Option(help="Where its files go.", show_default="~/.local/state/robotd/sim")
    ] = None,
    view: Annotated[bool, typer.Option("--view", help="Open MuJoCo's viewer.")] = False,
    robot: Annotated[str, typer.Option(help="Which built-in robot.")] = "xlerobot",
    physics: Annotated[bool, typer.Option(help="Without it: servos alone, and no room.")] = True,
    seed: Annotated[int, typer.Option(help="Decides its stops, its calibration and its pose at rest.")] = 0,
    found: Annotated[
        str, typer.Option(metavar="JSON", help="What else it is found with: the fields of sim.found.Found.")
    ] = "{}",
    calibrated: Annotated[
        bool, typer.Option(help="Without it: only LeRobot's calibration, and no measured zeros.")
    ] = True,
) -> None:
    """Run the daemon, enabled, on a simulated robot."""

    def work() -> int:
        _need_simulator(physics or view)
        from sim.demos.launch import serve
        from sim.errors import SimError
        from sim.found import Found

        folder = state_dir or simulator_state_dir()
        try:
            as_found = Found.from_json({"seed": seed, **json.loads(found)})
        except (ValueError, TypeError):
            raise SetupError("""--found must be a JSON object, such as '{"zeros_off_deg": 15}'.""") from None
        except SimError as error:
            raise SetupError(f"--found: {error}.") from None
        return serve(
            port=port,
            state_dir=folder,
            view=view,
            robot=robot,
            physics=physics,
            found=as_found,
            calibrated=calibrated,
        )

    raise typer.Exit(guarded(work))


def demo(
    name: Annotated[str | None, typer.Argument(help="A scenario; the main one if left out.")] = None,
    detector: Annotated[str, typer.Option(help="colour, or transformers for the real model.")] = "colour",
) -> None:
    """Play a narrated scenario in the simulator."""

    def work() -> int:
        _need_simulator(True)
        from sim.demos import run

        return run(name, detector)

    raise typer.Exit(guarded(work))


def _need_simulator(physics: bool) -> None:
    if physics and not all(map(importlib.util.find_spec, ("mujoco", "numpy"))):
        raise SetupError(
            "The simulator needs MuJoCo, which is not installed. Install robotd with its `sim` extra: "
            "in a checkout, pip install '.[sim]'."
        )
