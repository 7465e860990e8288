"""policy.toml (version 1): what a policy sees, what it moves, and what counts as its success."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from robotd import recipes
from robotd.client.readings import HEAD_KEYS, JOINTS
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import Mismatch, printable, suggest

MANIFEST = "policy.toml"
NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"

BASE_KEYS = ("x.vel", "y.vel", "theta.vel")
_ARM_KEY = re.compile(r"(\w{1,48})_arm_(\w+\.\w+)")

_Key = Annotated[str, Meta(min_length=1, max_length=100)]
_Keys = Annotated[tuple[_Key, ...], Meta(max_length=256)]


class Sought(Struct, frozen=True, omit_defaults=True):
    """It is located once, before anything moves. `object.x`, `.y` and `.z` are in this arm's frame."""

    name: Annotated[str, Meta(min_length=1, max_length=100)]
    arm: str = "left"
    surface: str | None = None


class Success(Struct, frozen=True, omit_defaults=True):
    """What must hold for `hold_s` without a break.

    `lifted`: the gripper holds something, and is `lift_m` higher than where it took hold.
    `at_goal`: the gripper is within `within_m` of the call's goal, or else of the located object.
    `checks`: these readings are as expected, as in a recipe. They are taken `every_s`.
    `vision`: the vision service answers yes to `question`, which by default asks if the task is done.
    `person`: somebody does, once the policy's time is over.
    """

    evidence: Literal["lifted", "at_goal", "checks", "vision", "person"]
    arm: str = "left"
    lift_m: Annotated[float, Meta(ge=0.01, le=1)] = 0.05
    within_m: Annotated[float, Meta(ge=0.001, le=1)] = 0.03
    hold_s: Annotated[float, Meta(ge=0.1, le=60)] = 0.5
    checks: Annotated[tuple[recipes.Step, ...], Meta(max_length=recipes.MAX_CHECKS)] = ()
    question: Annotated[str, Meta(max_length=500)] = ""
    camera: _Key = "head"
    min_confidence: Annotated[float, Meta(ge=0, le=1)] = 0.7
    every_s: Annotated[float, Meta(ge=0.2, le=600)] = 1.0

    @property
    def measured(self) -> bool:
        return self.evidence in ("lifted", "at_goal")

    @property
    def asks(self) -> bool:
        return self.evidence in ("vision", "person")

    @property
    def skills(self) -> list[str]:
        """Those that judging it calls."""
        return ["judge_image"] if self.evidence == "vision" else [check.skill for check in self.checks]

    def refers_to(self, name: str) -> bool:
        """Whether a check has a reference such as `$goal.x`, given `goal`."""
        return any(it.partition(".")[0] == name for check in self.checks for it in check.references())


class Manifest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The outputs for the keys in `relative` are changes, from the `relative_to` value of that key.

    `cameras` maps each of the model's picture inputs to a camera of the robot. With `overlap`, the next
    chunk is asked for while the last one plays.
    """

    version: Literal[1]
    kind: Literal["onnx", "lerobot"]
    model: str
    rate_hz: Annotated[float, Meta(ge=5, le=100)]
    observation: _Keys
    action: Annotated[_Keys, Meta(min_length=1)]
    description: Annotated[str, Meta(max_length=500)] = ""
    units: Literal["degrees", "range"] = "degrees"
    relative: _Keys = ()
    relative_to: Literal["measured", "applied"] = "measured"
    overlap: bool = True
    cameras: Annotated[dict[_Key, _Key], Meta(max_length=8)] = {}
    duration_s: Annotated[float, Meta(gt=0, le=600)] = 30.0
    object: Sought | None = None
    success: Success | None = None

    def uses(self, source: str) -> bool:
        """Whether it observes a key such as `goal.x`, given `goal`."""
        return any(key.startswith(f"{source}.") for key in self.observation)


def load_manifest(folder: str | os.PathLike[str]) -> Manifest:
    """Raises SetupError."""
    path = Path(folder, MANIFEST)
    manifest = files.load(path, Manifest, "policy manifest")
    check(manifest, files.describe("policy manifest", path))
    return manifest


def save_manifest(folder: str | os.PathLike[str], manifest: Manifest) -> None:
    """Raises SetupError for one that would not load, and OSError."""
    import tomlkit

    document = msgspec.json.decode(msgspec.json.encode(manifest))
    check(files.convert(document, Manifest, "the policy's manifest"), "the policy's manifest")
    files.write_atomic(Path(folder, MANIFEST), tomlkit.dumps(document).encode(), 0o644)


def arm_of(key: str) -> str | None:
    return found[1] if (found := _ARM_KEY.fullmatch(key)) else None


def limb_of(key: str) -> str:
    """The limb that an action's key moves, as leases name it."""
    if arm := arm_of(key):
        return f"{arm}_gripper" if key.endswith("_gripper.pos") else f"{arm}_arm"
    return "head" if key in HEAD_KEYS else "base"


def check(manifest: Manifest, label: str) -> None:
    """Raises SetupError."""
    arms = dict.fromkeys(["left", *filter(None, map(arm_of, (*manifest.observation, *manifest.action)))])
    actions = [*(f"{arm}_arm_{joint}.pos" for arm in arms for joint in JOINTS), *HEAD_KEYS, *BASE_KEYS]
    readings = [
        *actions,
        *(f"{arm}_arm_{joint}.vel" for arm in arms for joint in JOINTS),
        *(f"{arm}_arm_{part}" for arm in arms for part in ("tip.x", "tip.y", "tip.z", "gripper.held")),
        *(f"{source}.{axis}" for source in ("object", "goal") for axis in "xyz"),
        *("object.width", "object.height", "base.x", "base.y", "base.heading", "elapsed.s"),
        *(f"applied.{key}" for key in manifest.action),
    ]
    positions = [key for key in manifest.action if key.endswith(".pos")]
    for field, known in (("observation", readings), ("action", actions), ("relative", positions)):
        keys = getattr(manifest, field)
        for key in keys:
            if key not in known:
                raise SetupError(f"{label}: `{field}` cannot have `{printable(key)}`. {suggest(key, known)}")
            if keys.count(key) > 1:
                raise SetupError(f"{label}: `{field}` has `{key}` twice. Keep one.")
    if not (manifest.observation or manifest.cameras):
        raise SetupError(f"{label}: the policy sees nothing. Give `observation`, `cameras` or both.")
    if manifest.uses("object") and manifest.object is None:
        raise SetupError(f"{label}: `observation` has keys of an object. Name it under [object].")
    if manifest.success and (why := _misjudged(manifest, manifest.success)):
        raise SetupError(f"{label}: [success] {why}")
    model = Path(manifest.model)
    if not manifest.model.strip() or "\0" in manifest.model or model.is_absolute() or ".." in model.parts:
        raise SetupError(f"{label}: `model` must be a path inside the policy's folder. Copy the model there.")


def _misjudged(manifest: Manifest, success: Success) -> str | None:
    """Why this evidence could hold though the policy had failed."""
    if bool(success.checks) != (success.evidence == "checks"):
        return 'takes `checks` with `evidence = "checks"`, and only then. Correct one of them.'
    if success.question and not (success.asks and success.question.strip()):
        return "takes a `question` in words, and only for `vision` or `person`. Correct it, or remove it."
    try:
        places = ((f"checks[{index}]", it) for index, it in enumerate(success.checks))
        recipes.check_calls(places, ["task", "goal", *["object"] * bool(manifest.object)])
    except Mismatch as error:
        return str(error)
    if not success.measured:
        return None
    moved = list(dict.fromkeys(filter(None, map(arm_of, manifest.action))))
    if moved and success.arm not in moved:
        return f"judges the {printable(success.arm)} arm, which `action` does not move. Set its `arm`."
    if success.evidence == "at_goal" and manifest.object:
        if manifest.object.arm != success.arm:
            return "and [object] are in the frames of different arms. Give them the same `arm`."
        if any(key in BASE_KEYS for key in manifest.action):
            return "cannot be `at_goal` of an [object] if the base moves, since that is located only once."
    return None
