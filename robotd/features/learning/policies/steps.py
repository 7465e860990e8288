"""From the daemon's readings to a model's input, and from its output to an action. All of it is pure.

Training and running both use these, so a policy is shown the same numbers in both.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from robotd.common.errors import Refusal
from robotd.features.learning.policies.manifest import Manifest

Values = dict[str, float]


def located(arm_frame: Mapping[str, Any], width_m: float, height_m: float) -> Values:
    """From the fields of `locate_object`'s reply."""
    size = {"object.width": width_m, "object.height": height_m}
    return {f"object.{axis}": float(arm_frame[axis]) for axis in "xyz"} | size


def goal(x: float, y: float, z: float) -> Values:
    return {"goal.x": x, "goal.y": y, "goal.z": z}


def observation(
    manifest: Manifest,
    now: Mapping[str, float],
    given: Mapping[str, float],
    applied: Mapping[str, float],
    elapsed_s: float,
) -> list[float]:
    """The model's input. Raises Refusal rather than invent a value.

    `now` is from `readings`, and `given` from `located` and `goal`. `applied` is the last action as
    robotd applied it; before the first, each key is taken as measured.
    """
    values = {**now, **given, "elapsed.s": elapsed_s}
    values |= {f"applied.{key}": applied.get(key, now[key]) for key in manifest.action if key in now}
    return [_reading(values, key) for key in manifest.observation]


def action(
    manifest: Manifest, output: Sequence[float], now: Mapping[str, float], applied: Mapping[str, float]
) -> Values:
    """One row of the model's output as an action. Raises Refusal for one that is not all numbers."""
    if len(output) != len(manifest.action):
        sizes = f"The model gave {len(output)} numbers, and `action` has {len(manifest.action)} keys."
        raise Refusal("policy.output", f"{sizes} Correct the manifest.")
    proposed = dict(zip(manifest.action, map(float, output), strict=True))
    for key, value in proposed.items():
        if not math.isfinite(value):
            raise Refusal(
                "policy.output", f"The model gave {value} for `{key}`, so none of that chunk was sent."
            )
    start = {**now, **applied} if manifest.relative_to == "applied" else now
    return proposed | {key: proposed[key] + _reading(start, key) for key in manifest.relative}


def chunk(manifest: Manifest, output: Sequence[Sequence[float]], now: Mapping[str, float]) -> list[Values]:
    """The model's whole output, as `action` has each row. Raises Refusal if any is not all numbers.

    Changes from the measured position all start at `now`, which the model saw, and so cannot add up.
    Changes from what was applied stay changes, since that is known only once the row before has been played.
    """
    if not output:
        raise Refusal("policy.output", "The model gave no action. Check its first output.")
    return [action(manifest, row, now, dict.fromkeys(manifest.relative, 0.0)) for row in output]


def require(now: Mapping[str, float], keys: Iterable[str]) -> None:
    """Raises Refusal if one has no reading."""
    for key in keys:
        _reading(now, key)


def _reading(values: Mapping[str, float], key: str) -> float:
    if key not in values:
        detail = f"The policy needs `{key}`, and the robot has no such reading just now. See `robotd status`."
        raise Refusal("policy.observation", detail)
    return values[key]
