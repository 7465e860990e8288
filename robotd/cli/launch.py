"""The command line's way in: become the guardian, or the standby that keeps its heartbeat."""

import dataclasses
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import NoReturn

import msgspec

from robotd.bus import rate
from robotd.common.errors import SetupError
from robotd.common.processes import IMPORT_ROOT
from robotd.common.schema import printable
from robotd.config.model import Config
from robotd.config.reread import write_config
from robotd.gateway import saved_state
from robotd.guardian import last_run, reload
from robotd.guardian.plan import Plan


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
    """Replace this process with the standby. Returns only if the config has no heartbeat."""
    if config.gpio.heartbeat is not None:
        _become(
            "robotd.guardian.standby", str(_state_dir(config)), config.gpio.chip, str(config.gpio.heartbeat)
        )


def _state_dir(config: Config) -> Path:
    state_dir = Path(config.state_dir)
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"state_dir {state_dir} cannot be made: {error.strerror}. Choose another.") from None
    return state_dir


def allow_for(latency_s: float, config: Config) -> Config:
    """The config, with a lower rate if the adapters are too slow for its own."""
    servos = max(Counter(motor.bus for motor in config.description.motors).values())
    rate_hz = rate.rate_for(rate.tick_s(servos, latency_s))
    if rate_hz >= config.rate_hz:
        return config
    print(
        f"USB latency is {latency_s * 1000:.1f} ms, so the loop runs at {rate_hz} Hz instead of "
        f"{config.rate_hz}. {rate.ADVICE}",
        file=sys.stderr,
    )
    return msgspec.structs.replace(config, rate_hz=rate_hz, slowed_from_hz=config.rate_hz)


def run(config: Config, wheels_were_turning: bool) -> NoReturn:
    """Replace this process with the guardian, which then carries none of the command line's libraries."""
    state_dir = _state_dir(config)
    pose_lost_path = str(saved_state.pose_lost_path(state_dir))
    cause, pose = saved_state.recall(state_dir, config.start_pose)
    if wheels_were_turning:
        last_run.mark_pose_lost(pose_lost_path)
        pose = msgspec.structs.replace(pose, known=False)
    config_fd, settings_fd = reload.new_config_fd(), reload.new_config_fd()
    write_config(config, config_fd, settings_fd)
    for fd in (config_fd, settings_fd):
        reload.seal(fd)
        os.set_inheritable(fd, True)
    plan = Plan(
        config_path=config.path,
        config_fd=config_fd,
        settings_fd=settings_fd,
        buses=config.buses,
        servos=[(motor.name, motor.bus, motor.id, motor.role) for motor in config.description.motors],
        host=config.host,
        port=config.port,
        watchdog_s=config.watchdog_ms / 1000,
        cause=msgspec.to_builtins(cause),
        pose=msgspec.to_builtins(pose),
        state_dir=config.state_dir,
        pose_lost_path=pose_lost_path,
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
