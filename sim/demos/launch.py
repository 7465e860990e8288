"""`robotd sim`: the simulator and the unchanged daemon, until either ends."""

import contextlib
import shlex
import signal
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

from robotd.authority.pairing import MAX_TTL_S
from robotd.body.zeros_file import ZEROS
from robotd.client import RobotError
from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest
from robotd.features.lookups.shipped import CATALOGUE
from robotd.gateway.catalog import built_in
from sim.cameras.process import SimCameras
from sim.errors import SimError
from sim.found import Found
from sim.harness.daemon import Daemon
from sim.harness.files import BRISK, ROOM_TABLES, START_POSE, capsule
from sim.harness.vision import serving
from sim.layouts import LAYOUTS
from sim.process import SimProcess

_DEFAULT_PORT = 8900
_TELEOP_M = ((-0.1, 0.5), (-0.45, 0.45), (-0.1, 0.55))  # so that the ceiling allows all of `teleop`


def serve(
    *, port: int, state_dir: Path, view: bool, robot: str, physics: bool, found: Found, calibrated: bool
) -> int:
    """The exit status. The config, grants and zeros in `state_dir` are written afresh each time."""
    if robot not in LAYOUTS:
        raise SetupError(f'The simulator has no robot "{printable(robot)}". {suggest(robot, LAYOUTS)}')
    _require_free(port)
    state_dir = state_dir.expanduser().absolute()
    folder = state_dir / "simulator"
    skills = [skill.name for skill in built_in()]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _leave)
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ZEROS).unlink(missing_ok=True)  # they were another robot's
        with (
            SimProcess(folder, robot, physics, view=view, found=found) as sim,
            _cameras(sim, physics) as cameras,
        ):
            daemon = Daemon(
                folder,
                sim,
                robot=robot,
                port=port,
                state_dir=state_dir,
                ceiling=capsule([*skills, *CATALOGUE], workspace_m=_TELEOP_M, **BRISK),
                local=capsule(skills),
                extra=f'battery = "3s-lithium"\n{cameras}',
                zeros=calibrated,
                quiet=False,
                ends_with_parent=True,
            )
            with daemon:
                _welcome(daemon, drives=bool(LAYOUTS[robot].wheels))
                assert daemon.process is not None
                return 1 if daemon.process.wait() else 0
    except KeyboardInterrupt:
        return 0
    except OSError as error:
        raise SetupError(f"{state_dir} cannot be used: {error.strerror}. Give another --state-dir.") from None
    except (SimError, RobotError) as error:
        raise SetupError(str(error)) from None


@contextlib.contextmanager
def _cameras(sim: SimProcess, physics: bool) -> Iterator[str]:
    """The config's tables for them, the colour detector and the room; or none where nothing can be drawn."""
    with contextlib.ExitStack() as stack:
        tables = ""
        try:
            if physics:
                cameras = stack.enter_context(SimCameras(sim)).config()
                tables = f'{cameras}[vision]\nurls = ["{stack.enter_context(serving())}"]\n{ROOM_TABLES}'
        except SimError as error:
            print(f"Carrying on without cameras. {error}", file=sys.stderr)
        yield tables


def _leave(*_: object) -> None:
    """Only once: a second Ctrl-C must not cut short the daemon's own stop."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        why = (error.strerror or "").partition(" (")[0]
        raise SetupError(f"Cannot listen on port {port}: {why}. Choose another with --port.") from None


def _welcome(daemon: Daemon, drives: bool) -> None:
    operator = daemon.client
    if drives:
        operator.set_pose(*START_POSE)  # the room is new, wherever the last robot was left
    where = "" if daemon.port == _DEFAULT_PORT else f" --url {daemon.url}"
    if operator.health().state == "stopped":
        lines = [f"The simulated robot at {daemon.url} is still stopped from its last run. To go on:"]
        lines.append(f"  robotd reset{where} && robotd enable{where}")
    else:
        daemon.enable()
        lines = [f"The simulated robot is enabled at {daemon.url}. In another terminal, try:"]
        lines.append(
            f"""  curl -s {daemon.url}/skill/move_arm -d '{{"arm":"left","x":0.25,"y":0.1,"z":0.15}}'"""
        )
        lines.append(f"  robotd status{where}")
    link = operator.request("POST", "/pair", {"ttl_s": MAX_TTL_S})["link"]
    lines.append(f"Its console, signed in (the link works once; `robotd pair{where}` makes another):")
    lines.append(f"  {link}")
    lines.append(f"Its touchscreen: robotd kiosk {shlex.quote(str(daemon.state_dir / 'screen.json'))}")
    lines.append(f"The operator's token is in {daemon.state_dir / 'operator.token'}. Ctrl-C ends it.")
    print("\n".join(lines), flush=True)
