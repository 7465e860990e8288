"""What LeRobot calls each of robotd's keys, for each shape of robot that it knows."""

from collections.abc import Mapping, Sequence


def key_names(parts: Mapping[str, Sequence[str]], own: Mapping[str, str], part: str) -> dict[str, str]:
    """From LeRobot's key to robotd's, in LeRobot's order. Raises ValueError."""
    arms = [name for name in parts if name not in ("head", "base")]
    if part == "whole":
        return {name: key for key, name in own.items()}
    if part == "arms":
        return {key.replace("_arm_", "_"): key for arm in arms for key in parts[arm]}
    if part in arms:
        return {key.removeprefix(f"{part}_arm_"): key for key in parts[part]}
    raise ValueError(f"--robot.part is {part!r}. Choose from: whole, arms, {', '.join(arms)}.")
