"""`robotd setup`, `robotd commission` and `robotd doctor`. Their work is in `robotd.setup`."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from robotd.body.battery import PACKS
from robotd.body.description import BUILT_IN
from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.setup import commission as proving
from robotd.setup import config_file, configure, flow, kit
from robotd.setup.adapters import find_adapters, stable_name
from robotd.setup.doctor import examine
from robotd.setup.home import Home
from robotd.setup.owner import Owner, Unattended, orderly_exit
from robotd.setup.restore import restore as put_back
from robotd.setup.session import SetupOptions
from robotd.setup.terminal import Terminal
from robotd.terminal.options import AsJson, command
from robotd.terminal.output import FAILED, complain, say_json
from robotd.terminal.target import Options, with_client

_INTERRUPTED = 130
_SERIAL = Path("/dev/serial")

Config = Annotated[
    Path | None,
    typer.Option(
        "--config", "-c", readable=False, help="The robot's robotd.toml.", show_default="/etc/robotd's, or ./"
    ),
]
Ports = Annotated[
    list[str] | None,
    typer.Option("--port", metavar="[BUS=]PATH", help="An adapter to use, and no other. Repeat for each."),
]
PortsIn = Annotated[Path, typer.Option(readable=False, help="The folder to look for adapters in.")]


def one_of(option: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise SetupError(f'{option} is "{printable(value)}". Use one of: {", ".join(choices)}.')


def _named(option: str, values: list[str]) -> tuple[list[str], dict[str, str]]:
    """The paths, and those of them that were given as NAME=PATH."""
    paths: list[str] = []
    named: dict[str, str] = {}
    for value in values:
        name, equals, path = value.partition("=")
        if not (equals and name.isidentifier()):
            name, path = "", value
        if not path or name in named:
            raise SetupError(f"{option} needs a path, and each name only once.")
        paths.append(os.path.expanduser(path))  # noqa: PTH111
        named |= {name: paths[-1]} if name else {}
    return paths, named


def _adapters(ports: list[str] | None, folder: Path) -> tuple[list[str], dict[str, str]]:
    if not ports:
        return find_adapters(folder), {}
    paths, buses = _named("--port", ports)
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise SetupError("--port names the same adapter twice. Each bus has its own.")
    return [stable_name(p, folder) for p in paths], {bus: stable_name(p, folder) for bus, p in buses.items()}


@contextlib.contextmanager
def interactively(interrupted: str) -> Iterator[None]:
    try:
        with orderly_exit():
            yield
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):
            print(flush=True)
        complain(interrupted)
        raise typer.Exit(_INTERRUPTED) from None


@interactively("Set-up was cancelled. Run it again to carry on from the last finished step.")
@command
def setup(
    config: Config = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing, and take every default.")] = False,
    robot: Annotated[str | None, typer.Option(help="A built-in robot, or a description file.")] = None,
    port: Ports = None,
    ports_in: PortsIn = _SERIAL,
    calibration: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="record, servos, LeRobot's FILE, or PART=FILE for each part."),
    ] = None,
    network: Annotated[str | None, typer.Option(help="tls, http or local.", show_default="tls")] = None,
    grant: Annotated[
        str | None,
        typer.Option(help="cautious, observer, tabletop, household or teleop.", show_default="cautious"),
    ] = None,
    track_m: Annotated[float | None, typer.Option(help="Metres between the two wheels.")] = None,
    wheel_radius_m: Annotated[float | None, typer.Option(help="A wheel's radius, in metres.")] = None,
    mount: Annotated[str | None, typer.Option(help="How an XLeRobot's arms are mounted.")] = None,
    servo_variant: Annotated[str | None, typer.Option(help="12V or 7.4V.")] = None,
    battery: Annotated[str | None, typer.Option(help="3s-lithium, 2s-lithium, lead-acid or none.")] = None,
    release: Annotated[bool, typer.Option("--release", help="Let held arms go limp unasked.")] = False,
    restore: Annotated[
        Path | None, typer.Option(readable=False, help="Only put this backup back into the servos.")
    ] = None,
) -> None:
    """Find, number and calibrate the servos, and write the config."""
    one_of("--network", network, configure.NETWORKS)
    one_of("--grant", grant, config_file.GRANTS)
    if track_m is not None and not 0.1 <= track_m <= 1:
        raise SetupError(f"--track-m is {track_m:g}. Give metres, from 0.1 to 1.")
    if wheel_radius_m is not None and not 0.025 <= wheel_radius_m <= 0.125:
        raise SetupError(f"--wheel-radius-m is {wheel_radius_m:g}. Give metres, from 0.025 to 0.125.")
    one_of("--servo-variant", servo_variant, kit.VARIANTS)
    one_of("--battery", battery, PACKS)
    if not (yes or sys.stdin.isatty()):
        raise SetupError("Set-up asks questions, and this is not a terminal. Add --yes to take the defaults.")
    owner: Owner = Unattended(Terminal()) if yes else Terminal()
    home = Home.find(config)
    if restore:
        put_back(home, owner, restore, release)
        return
    paths, parts = _named("--calibration", calibration or [])
    if len(paths) > max(len(parts), 1):
        raise SetupError("--calibration takes one source, or PART=FILE for each part.")
    source: Any = {part: Path(path) for part, path in parts.items()} or None
    if paths and not parts:
        source = paths[0] if paths[0] in ("record", "servos") else Path(paths[0])
    own_file = robot and robot not in BUILT_IN and Path(robot).is_file()
    name = str(Path(robot).absolute()) if robot and own_file else robot
    adapters, buses = _adapters(port, ports_in)
    given = SetupOptions(
        adapters,
        buses,
        name,
        source,
        network,
        grant,
        track_m,
        release,
        wheel_radius_m,
        mount,
        servo_variant,
        battery,
    )
    flow.Setup(home, owner, given).run()


@interactively("Commissioning was cancelled. The wheels are stopped.")
@command
def commission(
    config: Config = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PART",
            help="servos, joints, tremor, wheels, braking, grip, timing, stops or floor. Repeat for more.",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(readable=False, help="Where the report goes.", show_default="by the config")
    ] = None,
) -> int:
    """Prove each direction, stop and servo habit, and measure the wheels."""
    for part in only or ():
        one_of("--only", part, proving.PARTS)
    if not sys.stdin.isatty():
        raise SetupError("Commissioning moves the robot and asks what you saw. Run it in a terminal.")
    home = Home.find(config)
    if not os.path.lexists(home.config):
        raise SetupError(f"There is no config at {home.config}. Run `robotd setup` first.")
    return 0 if proving.commission(home, Terminal(), only or proving.PARTS, report).passed else FAILED


@command
def doctor(config: Config = None, ports_in: PortsIn = _SERIAL, as_json: AsJson = False) -> int:
    """Find what is wrong, and say how to fix it. Moves nothing."""
    home = Home.find(config)

    def ask_daemon() -> dict[str, Any]:
        return with_client(Options(config=home.config), lambda robot: robot.state())

    findings = examine(home, find_adapters(ports_in), ask_daemon)
    faults, warnings = (sum(each.level == level for each in findings) for level in ("fail", "warn"))
    if as_json:
        say_json({"ok": not faults, "findings": msgspec.to_builtins(findings)})
    else:
        screen = Terminal()
        for finding in findings:
            screen.say(str(finding), finding.level)
        counts = f"{faults} fault{'s' * (faults != 1)} and {warnings} warning{'s' * (warnings != 1)}."
        screen.say(f"\n{counts if faults or warnings else 'Nothing is wrong.'}")
    return FAILED if faults else 0
