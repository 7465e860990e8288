"""`--robot.type=robotd` for LeRobot's commands."""

from lerobot_robot_robotd.config import RobotdConfig
from lerobot_robot_robotd.robot import Robotd

__all__ = ["Robotd", "RobotdConfig"]
