"""The folder of installed policies, and a manifest for a LeRobot checkpoint that has none."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from robotd.client.readings import JOINTS
from robotd.common import files
from robotd.common.errors import Refusal, SetupError
from robotd.common.schema import printable, suggest
from robotd.features.learning.policies.manifest import MANIFEST, NAME, Manifest, load_manifest

_IMAGES = "observation.images."


def names(folder: Path) -> list[str]:
    try:
        found = [path.name for path in folder.iterdir() if (path / MANIFEST).exists()]
    except OSError:
        return []
    return sorted(name for name in found if re.fullmatch(NAME, name))


def find(folder: Path, name: str) -> Manifest:
    """Raises Refusal."""
    if name not in (known := names(folder)):
        step = suggest(name, known) if known else "The owner can add one with `robotd policy install`."
        raise Refusal("policy.unknown", f"No policy called `{printable(name)}` is installed. {step}")
    try:
        return load_manifest(folder / name)
    except SetupError as error:
        raise Refusal("policy.invalid", str(error)) from None


def install(source: Path, folder: Path, name: str, *, replace: bool = False) -> Path:
    """Copies the manifest and the model alone, readable by the daemon's user. Raises SetupError."""
    manifest, target = load_manifest(source), folder / name
    if not re.fullmatch(NAME, name):
        raise SetupError(f"`{printable(name)}` cannot name a policy. Give --name letters, digits, - and _.")
    model = source / manifest.model
    if not model.exists():
        raise SetupError(f"{files.describe('model', model)} does not exist. Correct `model` in {MANIFEST}.")
    wanted = [
        source / MANIFEST,
        *(model.rglob("*") if model.is_dir() else model.parent.glob(f"{model.name}*")),
    ]
    new, old, umask = folder / f".{name}.new", folder / f".{name}.old", os.umask(0o022)
    try:
        if target.exists() and not replace:
            raise SetupError(f"There is a policy {name} already. Add --replace to replace it.")
        for leftover in (new, old):
            shutil.rmtree(leftover, ignore_errors=True)
        for path in filter(Path.is_file, wanted):
            copy = new / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        if target.exists():
            target.rename(old)
        new.rename(target)
    except OSError as error:
        raise _unwritable(folder, error) from None
    finally:
        os.umask(umask)
        shutil.rmtree(new, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)
    return target


def remove(folder: Path, name: str) -> None:
    """Raises SetupError."""
    if name not in (known := names(folder)):
        hint = f" It has: {', '.join(known)}." if known else ""
        raise SetupError(f"{files.describe('folder', folder)} has no policy `{printable(name)}`.{hint}")
    try:
        shutil.rmtree(folder / name)
    except OSError as error:
        raise _unwritable(folder, error) from None


def describe_checkpoint(checkpoint: Path, dataset: Path, arm: str, degrees: bool) -> Manifest:
    """A checkpoint knows its sizes, and only its dataset their names. Raises SetupError."""
    config = files.load(checkpoint / "config.json", dict[str, Any], "LeRobot checkpoint")
    info = files.load(dataset / "meta" / "info.json", dict[str, Any], "dataset")
    label = files.describe("dataset", dataset)
    inputs = files.convert(config.get("input_features"), dict[str, Any], "the checkpoint's input_features")
    features = files.convert(info.get("features"), dict[str, dict[str, Any]], f"{label}: features")

    def keys(feature: str) -> list[str]:
        named = files.convert(
            features.get(feature, {}).get("names"), list[str], f"{label}: {feature}'s names"
        )
        return [_robotd_key(key, arm) for key in named]

    cameras = {key: key.removeprefix(_IMAGES).removesuffix("_wrist") for key in inputs if _IMAGES in key}
    document = {
        "version": 1,
        "kind": "lerobot",
        "model": ".",
        "rate_hz": info.get("fps"),
        "observation": keys("observation.state") if "observation.state" in inputs else [],
        "action": keys("action"),
        "units": "degrees" if degrees else "range",
        "cameras": {key: arm if name == "wrist" else name for key, name in cameras.items()},
    }
    return files.convert(document, Manifest, label)


def _robotd_key(key: str, arm: str) -> str:
    """From the keys of a lone arm, of two, or of LeKiwi."""
    found = re.fullmatch(rf"(?:(left|right)_|arm_)?({'|'.join(JOINTS)})\.pos", key)
    return f"{found[1] or arm}_arm_{found[2]}.pos" if found else key


def _unwritable(folder: Path, error: OSError) -> SetupError:
    return SetupError(f"{files.describe('folder', folder)} cannot be changed: {error.strerror}. Try sudo.")
