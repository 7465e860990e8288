"""A LeRobot robot whose every action goes through robotd."""

import logging
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any

from lerobot.cameras import Camera, make_cameras_from_configs
from lerobot.robots import Robot
from lerobot.robots.utils import ensure_safe_goal_position
from lerobot.utils.decorators import check_if_already_connected, check_if_not_connected

from lerobot_robot_robotd import uploads
from lerobot_robot_robotd.camera import RobotCamera
from lerobot_robot_robotd.config import RobotdConfig
from lerobot_robot_robotd.names import key_names
from robotd.client import ActionStream, Client, LimitedFrames, NoReading
from robotd.client.readings import readings
from robotd.client.units import Units
from robotd.terminal import target

_WARN_EVERY_S = 5.0

_log = logging.getLogger(__name__)


class Robotd(Robot):
    """Whatever robotd refuses outright, such as an action after a stop, raises `robotd.client.RobotError`."""

    config_class = RobotdConfig
    name = "robotd"
    # LeRobot's remote inference refuses a robot that does not say how it holds still.
    supports_position_hold = supports_command_hold = True

    def __init__(self, config: RobotdConfig) -> None:
        super().__init__(config)
        self.config = config
        uploads.keep_local_unless_asked(config)
        self._client = _client(config)
        self._open: ExitStack | None = None
        self._stream: ActionStream | None = None
        self._frames = LimitedFrames()
        self._warned_s = -_WARN_EVERY_S

    @cached_property
    def _layout(self) -> dict[str, Any]:
        """LeRobot asks for the features before it connects."""
        return self._client.request("GET", "/keys")

    @cached_property
    def _keys(self) -> dict[str, str]:
        return key_names(self._layout["parts"], self._layout["own"], self.config.part)

    @cached_property
    def _units(self) -> Units:
        return Units(self._layout, self.config.use_degrees)

    @cached_property
    def _robot_cameras(self) -> dict[str, RobotCamera]:
        """By LeRobot's name for each."""
        wrists = self._layout["parts"].keys() - {"head"}
        named = {f"{name}_wrist" if name in wrists else name: name for name in self.config.robot_cameras}
        if both := named.keys() & self.config.cameras.keys():
            raise ValueError(f"--robot.cameras and --robot.robot_cameras both have {min(both)}. Rename one.")
        return {key: RobotCamera(self._client, name) for key, name in named.items()}

    @cached_property
    def cameras(self) -> dict[str, Camera]:
        """LeRobot starts picture writers for each. Without them, its own loop would write every picture."""
        return {**make_cameras_from_configs(self.config.cameras), **self._robot_cameras}

    @property
    def action_features(self) -> dict[str, type]:
        return dict.fromkeys(self._keys, float)

    @cached_property
    def observation_features(self) -> dict[str, type | tuple[int, ...]]:
        own = {name: (camera.height, camera.width, 3) for name, camera in self.config.cameras.items()}
        robots = {key: camera.shape for key, camera in self._robot_cameras.items()}
        return {**self.action_features, **own, **robots}

    @property
    def is_connected(self) -> bool:
        return self._open is not None

    @property
    def is_calibrated(self) -> bool:
        """robotd does not start without a calibration."""
        return True

    def calibrate(self) -> None:
        _log.warning("The calibration is robotd's. Change it on the robot, with `robotd setup`.")

    def configure(self) -> None:
        """The servos' settings are robotd's."""

    @check_if_already_connected
    def connect(self, calibrate: bool = True) -> None:
        if self.config.port or self.config.port1 or self.config.port2:
            _log.info("The serial ports are robotd's, so the port flags are ignored.")
        self._positions()
        with ExitStack() as stack:
            stack.callback(self._client.close)
            for camera in self.cameras.values():
                camera.connect()
                stack.callback(camera.disconnect)
            self._frames = LimitedFrames()
            self._open = stack.pop_all()

    @check_if_not_connected
    def get_observation(self) -> dict[str, Any]:
        return self._positions() | {name: it.read_latest() for name, it in self.cameras.items()}

    @check_if_not_connected
    def send_action(self, action: dict[str, Any]) -> dict[str, float]:
        """Any of the keys may be given. Returns them as applied, or as measured if the action came late."""
        assert self._open is not None
        wanted = {key: float(value) for key, value in action.items()}
        if unknown := [key for key in wanted if key not in self._keys]:
            raise ValueError(
                f"The action has {unknown[0]}, and this robot's keys are {', '.join(self._keys)}. "
                "Choose another --robot.part: left or right for one leader arm, arms for two."
            )
        if self.config.max_relative_target is not None:
            wanted |= self._near_the_present(wanted)
        asked = {self._keys[key]: value for key, value in wanted.items()}
        if self._stream is None:
            self._stream = self._open.enter_context(self._client.stream())
        answer = self._stream.send(self._units.to_robot(asked))
        self._frames.add(answer)
        if answer.limits and time.monotonic() - self._warned_s >= _WARN_EVERY_S:
            self._warned_s = time.monotonic()
            _log.warning("robotd is holding the action back: %s", answer.limits)
        if not answer:
            _log.warning("robotd dropped an action: %s", answer.detail)
            now = self._positions()
            return {key: now[key] for key in wanted}
        applied = self._units.from_robot(answer.applied)
        return {key: applied[self._keys[key]] for key in wanted}

    def hold(self) -> None:
        """Stops the base at once. robotd itself brakes and holds a limb that is sent nothing."""
        if velocities := [key for key in self._keys if key.endswith(".vel")]:
            self.send_action(dict.fromkeys(velocities, 0.0))

    @check_if_not_connected
    def disconnect(self) -> None:
        """The arms go on holding where they are."""
        stack, self._open, self._stream = self._open, None, None
        assert stack is not None
        stack.close()
        if summary := self._frames.summary():
            _log.warning("%s", summary)

    def _positions(self) -> dict[str, float]:
        now = self._units.from_robot(readings(self._client.observe()))
        if missing := [key for key, name in self._keys.items() if name not in now]:
            raise NoReading("reading.stale", f"There is no reading of {missing[0]}. See `robotd status`.")
        return {key: now[name] for key, name in self._keys.items()}

    def _near_the_present(self, wanted: dict[str, float]) -> dict[str, float]:
        now = self._positions()
        pairs = {key.removesuffix(".pos"): (wanted[key], now[key]) for key in wanted if key.endswith(".pos")}
        safe = ensure_safe_goal_position(pairs, self.config.max_relative_target)
        return {f"{motor}.pos": value for motor, value in safe.items()}


def _client(config: RobotdConfig) -> Client:
    """Never the operator's token, unless it is named."""
    if config.network not in (None, "tls", "http"):
        raise ValueError(f"--robot.network is {config.network!r}. Choose from: tls, http.")
    found = target.Options.from_environment()
    options = replace(
        found,
        url=config.url or found.url,
        fingerprint=config.fingerprint or found.fingerprint,
        token_file=config.token_file,
        key_file=config.key_file,
        network=config.network,
    )
    url = target.find_url(options)
    token, pin = target.given_token(options), target.find_pin(options, url)
    return target.connect(url, token, pin, target.given_key(options), target.find_network(options, url))
