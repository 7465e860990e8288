"""The cameras' commands under `robotd calibrate`. OpenCV is imported only once a command runs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from robotd.client import Client, RobotError
from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.terminal.options import asks, command
from robotd.terminal.output import UsageError, complain, say

app = typer.Typer()

_Page = Annotated[Path, typer.Argument(help="The PDF to write.")]


def _print(path: Path, page: Callable[[], bytes], then: str) -> None:
    try:
        with path.open("xb") as file:
            file.write(page())
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}. Give another name.") from None
    say(f"Wrote {path}. Print it at 100%, and glue it to something flat. {then}")


def _show(reply: Json) -> None:
    fit = "{views} views fit to {error_px:g} pixels. A ray may be off by about {error_deg:g} degrees."
    say(fit.format_map(reply))
    if "mount" not in reply["measured"]:
        say("The mount was not measured: the file has XLeRobot's. Edit it if your bracket differs.")
    elif "pan_zero" not in reply["measured"]:
        say("Most of that is the pan's zero, which was not measured. Run again with --drive for that.")
    # The service cannot see into a home folder.
    say(
        f'Copy {reply["file"]} to the config\'s folder, put calibration = "{Path(reply["file"]).name}" '
        f"under [cameras.{reply['camera']}], and restart robotd."
    )


@app.command()
@command
def board(file: _Page = Path("board.pdf")) -> None:
    """Write the ChArUco board to print."""
    from robotd.features.cameras.sheets import board_page

    _print(file, board_page, "Then run `robotd calibrate camera`.")


@app.command()
@command
def marker(id: Annotated[int, typer.Argument(min=0, max=99, help="From 0 to 99.")], file: _Page) -> None:
    """Write an ArUco marker to print."""
    from robotd.features.cameras.sheets import marker_page

    _print(file, lambda: marker_page(id), "Then add it to the config's [[markers]].")


@app.command()
@command
def card(file: _Page = Path("card.pdf")) -> None:
    """Write the card that an arm shows to the head camera."""
    from robotd.features.cameras.sheets import card_page

    _print(file, card_page, "Cut it out, and then run `robotd calibrate arm`.")


@app.command()
@asks(_show)
def camera(
    robot: Client,
    name: Annotated[str, typer.Argument(help="Its name in the config.")] = "head",
    output: Annotated[
        Path | None, typer.Option(help="The file to write.", show_default="camera-NAME.json")
    ] = None,
    square_mm: Annotated[float, typer.Option(help="A square's side, as printed.")] = 35.0,
    drive: Annotated[
        bool, typer.Option("--drive", help="Also back up 0.15 m, to find the pan's zero.")
    ] = False,
    by_hand: Annotated[bool, typer.Option("--by-hand", help="Move nothing; find intrinsics only.")] = False,
) -> Json:
    """Find a camera's intrinsics and the head's mount, from the printed board. The head moves."""
    path = (output or Path(f"camera-{name}.json")).absolute()
    if not 5 <= square_mm <= 200:
        raise UsageError(f"--square-mm is {square_mm:g}. Give millimetres, from 5 to 200.")
    if os.path.isdir(path) or not os.access(path.parent, os.W_OK):  # noqa: PTH112
        raise UsageError(f"{path} cannot be written. Give another --output.")
    held = by_hand or name != "head" or robot.capture_image(name)["head"] is None
    if held and drive:
        raise UsageError("--drive is only for a camera that the head turns. Leave it out.")
    try:
        return _calibrate(robot, name, path, square_mm / 1000, held, drive)
    except SetupError as error:
        raise RobotError("calibration.failed", f"{error} Nothing was written.") from None


def _calibrate(robot: Client, name: str, path: Path, square_m: float, held: bool, drive: bool) -> Json:
    from msgspec.structs import replace

    from robotd.common.files import write_atomic
    from robotd.features.cameras.calibration import Calibrator
    from robotd.features.cameras.lens_file import encode_lens

    calibrator = Calibrator(robot, name, square_m, complain)
    found = calibrator.by_hand() if held else calibrator.by_head(drive)
    data = encode_lens(replace(found.lens, rotation=robot.capture_image(name)["rotation"]), name)
    try:
        if path.exists():
            write_atomic(f"{path}.old", path.read_bytes(), 0o644)
        write_atomic(path, data, 0o644)
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}.") from None
    return {
        "camera": name,
        "file": str(path),
        "views": found.views,
        "error_px": round(found.error_px, 2),
        "error_deg": round(found.lens.error_deg, 2),
        "measured": ["intrinsics", *["mount"] * (not held), *["pan_zero"] * drive],
    }
