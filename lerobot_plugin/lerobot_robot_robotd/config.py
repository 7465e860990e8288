"""The plugin's flags."""

from dataclasses import dataclass, field
from pathlib import Path

from lerobot.cameras import CameraConfig
from lerobot.robots import RobotConfig


@RobotConfig.register_subclass("robotd")
@dataclass(kw_only=True)
class RobotdConfig(RobotConfig):
    # The daemon's address; else ROBOTD_URL, else this computer's.
    url: str | None = None
    # A file with a token; else ROBOTD_TOKEN, else the local grant.
    token_file: Path | None = None
    # Of the robot's TLS certificate; else ROBOTD_FINGERPRINT.
    fingerprint: str | None = None
    # The key that the token is bound to.
    key_file: Path | None = None
    # `http` lets the token go to an http:// address off loopback; else ROBOTD_NETWORK.
    network: str | None = None
    # `whole`, `arms`, or one arm: `left` or `right`.
    part: str = "whole"
    # False gives joints from -100 to 100, as XLeRobot's own code does by default.
    use_degrees: bool = True
    # The most that an action may differ from the measured position, as for LeRobot's own arms.
    max_relative_target: float | dict[str, float] | None = None
    # Cameras on this computer, as for LeRobot's own robots.
    cameras: dict[str, CameraConfig] = field(default_factory=dict)
    # The daemon's cameras. None is read unless it is named, since LeRobot records whatever it is given.
    robot_cameras: list[str] = field(default_factory=list)

    # Accepted and ignored, so that a command for one of LeRobot's own robots works as it is.
    port: str | None = None
    port1: str | None = None
    port2: str | None = None
    disable_torque_on_disconnect: bool = False
