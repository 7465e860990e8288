"""The folder of installed policies, and what a policy's own folder must hold."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from robotd.common import files
from robotd.common.errors import Refusal, SetupError
from robotd.common.schema import printable, suggest
from robotd.features.learning.policies.checkpoint import Checkpoint, check_fit, read_checkpoint
from robotd.features.learning.policies.manifest import MANIFEST, NAME, Manifest, load_manifest
from robotd.features.learning.policies.tokenizer import copy_tokenizer, find_tokenizer


class Policy(NamedTuple):
    manifest: Manifest
    reads_task: bool


def read_policy(folder: Path) -> Policy:
    """All that can be checked without loading the model. Raises SetupError."""
    manifest = load_manifest(folder)
    checkpoint = checkpoint_of(folder, manifest)
    return Policy(manifest, bool(checkpoint and checkpoint.tokenizer))


def checkpoint_of(folder: Path, manifest: Manifest) -> Checkpoint | None:
    """None for an ONNX model. Raises SetupError."""
    if manifest.kind != "lerobot":
        return None
    checkpoint = read_checkpoint(folder / manifest.model)
    check_fit(checkpoint, manifest, files.describe("policy manifest", folder / MANIFEST))
    return checkpoint


def names(folder: Path) -> list[str]:
    try:
        found = [path.name for path in folder.iterdir() if (path / MANIFEST).exists()]
    except OSError:
        return []
    return sorted(name for name in found if re.fullmatch(NAME, name))


def find(folder: Path, name: str) -> Policy:
    """Raises Refusal."""
    if name not in (known := names(folder)):
        step = suggest(name, known) if known else "The owner can add one with `robotd policy install`."
        raise Refusal("policy.unknown", f"No policy called `{printable(name)}` is installed. {step}")
    try:
        return read_policy(folder / name)
    except SetupError as error:
        raise Refusal("policy.invalid", str(error)) from None


def install(source: Path, folder: Path, name: str, *, replace: bool = False) -> Path:
    """Copies the manifest, the model and its tokenizer, readable by the daemon's user. Raises SetupError."""
    manifest, target = load_manifest(source), folder / name
    if not re.fullmatch(NAME, name):
        raise SetupError(f"`{printable(name)}` cannot name a policy. Give --name letters, digits, - and _.")
    model = source / manifest.model
    if not model.exists():
        raise SetupError(f"{files.describe('model', model)} does not exist. Correct `model` in {MANIFEST}.")
    checkpoint = checkpoint_of(source, manifest)
    tokenizer = find_tokenizer(model, checkpoint.tokenizer) if checkpoint and checkpoint.tokenizer else None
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
        if tokenizer:
            copy_tokenizer(tokenizer, new / manifest.model)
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


def _unwritable(folder: Path, error: OSError) -> SetupError:
    return SetupError(f"{files.describe('folder', folder)} cannot be changed: {error.strerror}. Try sudo.")
