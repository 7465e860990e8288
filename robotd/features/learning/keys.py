"""LeRobot's keys for a robot. Inside robotd they are XLeRobot's, whatever its motors are called."""

from robotd.body.description import Description
from robotd.client.readings import HEAD_KEYS, JOINTS
from robotd.features.learning.policies.manifest import BASE_KEYS


def keys_by_part(body: Description) -> dict[str, tuple[str, ...]]:
    """In LeRobot's order, by `head`, `base` and the arms' names."""
    parts = {arm: tuple(f"{arm}_arm_{joint}.pos" for joint in JOINTS) for arm in body.arms}
    if body.head:
        parts["head"] = HEAD_KEYS
    if body.base:
        parts["base"] = BASE_KEYS if body.base.kind == "omni" else BASE_KEYS[::2]
    return parts


def own_keys(body: Description) -> dict[str, str]:
    """What this robot's actions and datasets call each."""
    parts = keys_by_part(body)
    motors = {name: arm.motors for name, arm in body.arms.items()}
    motors |= {"head": body.head.motors} if body.head else {}
    own = {
        key: f"{motor}.pos" for part in motors for key, motor in zip(parts[part], motors[part], strict=True)
    }
    return own | {key: key for key in parts.get("base", ())}
