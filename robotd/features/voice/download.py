"""Fetching a model from the Hugging Face hub. Only the owner's command does; the daemon never downloads."""

import os

from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.features.voice.messages import VoiceError
from robotd.features.voice.models import Model


def pull(model: Model, quiet: bool = False) -> bool:
    """Whether anything was fetched. Raises VoiceError, or SetupError without the hub's client.

    A file appears only when it is whole, and the weights come last, so half a model never passes for one.
    """
    mask = os.umask(0o022)  # root fetches, and the daemon's user reads
    try:
        if model.name and model.missing():
            model.folder.mkdir(parents=True, exist_ok=True)
            *small, weights = model.files
            for name in (*small, *model.optional, weights):
                _fetch(model, name, quiet)
            return True
    except OSError as error:
        advice = "Run this with sudo." if isinstance(error, PermissionError) else "Check the disk."
        raise VoiceError(
            "voice.model", f"{model.folder} cannot be written: {error.strerror}. {advice}"
        ) from None
    finally:
        os.umask(mask)
    model.paths()
    return False


def _fetch(model: Model, name: str, quiet: bool) -> None:
    try:
        from huggingface_hub import errors, hf_hub_download, utils
    except ImportError:
        raise SetupError("Fetching needs huggingface-hub. Install it with: pip install '.[voice]'") from None
    if (model.folder / name).is_file():
        return
    if quiet:
        utils.disable_progress_bars()
    try:
        hf_hub_download(model.name, name, local_dir=model.folder)
    except errors.RemoteEntryNotFoundError:
        if name not in model.optional:
            raise VoiceError(
                "voice.model", f"{model.name} has no {name}. Check the model and voice."
            ) from None
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise
        why = printable(str(error.__cause__ or error).strip().partition("\n")[0], 200)
        raise VoiceError(
            "voice.model",
            f"{name} of {model.name} cannot be fetched ({why}). Check the name and the network, and run this "
            "again; or name a folder as the `model`.",
        ) from None
