"""A camera is called by the limb that carries it, or by LeRobot's name for a camera there."""

from robotd.body.description import Description

HEAD = "head"


def carriers(robot: Description) -> dict[str, str]:
    """For each name that a camera may have on this robot, `head` or the arm that carries it."""
    names = {f"{arm}_wrist": arm for arm in robot.arms}
    if len(robot.arms) == 1:
        names["wrist"] = next(iter(robot.arms))
    if robot.head is None:
        names["front"] = HEAD
    return names | {name: name for name in (*robot.arms, HEAD)}
