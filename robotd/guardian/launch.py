"""The command line's way in: become the guardian, or halt a robot that has no daemon."""

import contextlib
import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

import msgspec

from robotd import saved_state
from robotd.bus.port import open_port
from robotd.config import Config, load_wiring
from robotd.errors import SetupError
from robotd.guardian import halt as halting
from robotd.guardian import reload
from robotd.guardian.plan import Plan
from robotd.schema import printable
from robotd.wiring import IMPORT_ROOT


def existing(path: Path) -> Path:
    try:
        path.stat()
    except FileNotFoundError:
        raise SetupError(
            f"The config {printable(str(path), 400)} does not exist. Run `robotd setup` to make it."
        ) from None
    except (OSError, ValueError):
        pass  # loading it names the fault
    return path


def keep_heartbeat(config: Config) -> None:
    """Replace this process with the keeper. Returns only if the config has no heartbeat."""
    if config.gpio.heartbeat is not None:
        _become(
            "robotd.guardian.keeper", str(_state_dir(config)), config.gpio.chip, str(config.gpio.heartbeat)
        )


def _state_dir(config: Config) -> Path:
    state_dir = Path(config.state_dir)
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"state_dir {state_dir} cannot be made: {error.strerror}. Choose another.") from None
    return state_dir


def run(config: Config) -> NoReturn:
    """Replace this process with the guardian, which then carries none of the command line's libraries."""
    cause, pose = saved_state.recall(_state_dir(config), config.start_pose)
    config_fd = reload.new_config_fd()
    with os.fdopen(config_fd, "wb", closefd=False) as file:
        file.write(msgspec.msgpack.encode(config))
    reload.seal(config_fd)
    os.set_inheritable(config_fd, True)
    plan = Plan(
        config_fd=config_fd,
        buses=config.buses,
        servos=[(motor.name, motor.bus, motor.id, motor.role) for motor in config.description.motors],
        host=config.host,
        port=config.port,
        watchdog_s=config.watchdog_ms / 1000,
        cause=msgspec.to_builtins(cause),
        pose=msgspec.to_builtins(pose),
        state_dir=config.state_dir,
        chip=config.gpio.chip,
        stop_button=config.gpio.stop_button,
        heartbeat=config.gpio.heartbeat,
    )
    _become("robotd.guardian", json.dumps(dataclasses.asdict(plan)))


def _become(module: str, *arguments: str) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os.chdir(IMPORT_ROOT)
    os.execv(sys.executable, [sys.executable, "-m", module, *arguments])


def halt(config_path: Path) -> tuple[bool, list[str]]:
    """Whether every servo is confirmed at rest, and what to tell the owner.

    Only the robot and its buses are read from the config, so a broken grant cannot prevent a stop.
    """
    description, devices = load_wiring(config_path)
    servos = [halting.Servo(motor.name, motor.bus, motor.id, motor.role) for motor in description.motors]
    lines, ports = [], {}
    with contextlib.ExitStack() as opened:
        for name, device in devices.items():
            try:
                ports[name] = open_port(name, device, share=True)
                opened.callback(os.close, ports[name])
            except SetupError as error:
                lines.append(str(error))
        unconfirmed = halting.halt(halting.open_buses(ports, servos), servos)
    if unconfirmed:
        lines.append(
            f"Not confirmed at rest: {', '.join(unconfirmed)}. If anything moves, cut the servos' power."
        )
    else:
        lines.append("Halted: every wheel is at rest, and every joint that had torque holds.")
    return not unconfirmed, lines
