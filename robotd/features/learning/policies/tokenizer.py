"""A language model's tokenizer. A checkpoint names it on the model hub, and a policy runs offline."""

import os
import shutil
from pathlib import Path

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import printable

COPY = "tokenizer_copy"  # a folder inside the checkpoint's

# SmolVLA also builds its backbone from the config and the processor that lie beside the tokenizer.
_FILES = (
    *("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.json", "chat_template.jinja"),
    *("config.json", "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"),
)


def find_tokenizer(checkpoint: Path, name: str) -> Path:
    """The checkpoint's own copy, a folder of that name, or the hub's cache. Raises SetupError."""
    for folder in (checkpoint / COPY, checkpoint / name, *_cached(name)):
        has = {file for file in _FILES if os.path.isfile(folder / file)}  # noqa: PTH113  it never raises
        if "tokenizer_config.json" in has and has & {"tokenizer.json", "tokenizer.model", "vocab.json"}:
            return folder
    name, copy = printable(name, 200), printable(str(checkpoint / COPY), 400)
    raise SetupError(
        f"{files.describe('checkpoint', checkpoint)} needs the tokenizer of {name}, which is not here. "
        f"Fetch it with: hf download {name} --include '*.json' --local-dir {copy}"
    )


def copy_tokenizer(source: Path, checkpoint: Path) -> None:
    """Into the checkpoint's folder, whole or not at all. Raises OSError."""
    target, new = checkpoint / COPY, checkpoint / f".{COPY}.new"
    if source == target:
        return
    new.mkdir(exist_ok=True)
    for file in _FILES:
        if (source / file).is_file():
            shutil.copyfile(source / file, new / file)
    shutil.rmtree(target, ignore_errors=True)
    new.rename(target)


def _cached(name: str) -> list[Path]:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    home = Path(os.environ.get("HF_HOME") or caches / "huggingface")
    try:
        hub = Path(os.environ.get("HF_HUB_CACHE") or home / "hub").expanduser()
        model = hub / f"models--{name.replace('/', '--')}"
        return [model / "snapshots" / (model / "refs" / "main").read_text().strip()]
    except (OSError, RuntimeError, ValueError):
        return []
