"""The speech models that tests and benchmarks use, fetched once and kept. Run it to fetch them all."""

import shutil
import sys
from pathlib import Path

from campaigns.harness.downloads import FOLDER, from_npm, kept, run
from robotd.features.voice import settings
from robotd.features.voice.download import pull
from robotd.features.voice.models import KOKORO_WEIGHTS, model_for


def kokoro() -> Path:
    """The default voice. It is taken from Kokoro's JavaScript package, as not every hub mirror has voices."""

    def make(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        for name in ("onnx", "voices"):
            (folder / name).mkdir()
        weights = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", KOKORO_WEIGHTS)
        shutil.copyfile(weights, folder / KOKORO_WEIGHTS)
        (folder / "voices/af_heart.bin").write_bytes(from_npm("kokoro-js@1.2.1", "voices/af_heart.bin"))

    return kept("kokoro", make)


def whisper() -> Path:
    """The smallest, converted from OpenAI's own weights."""

    def make(folder: Path) -> None:
        converter = (sys.executable, "-m", "ctranslate2.converters.transformers", "--force")
        source = (
            "--model",
            "openai/whisper-tiny",
            "--copy_files",
            "tokenizer.json",
            "preprocessor_config.json",
        )
        run(*converter, *source, "--quantization", "int8", "--output_dir", str(folder))

    return kept("whisper-tiny", make)


def piper() -> Path:
    """A `models_dir` with the default voice, fetched as an owner's is."""
    wanted = settings.VoiceSettings(str(FOLDER), speak=settings.Speaking("piper"))
    model = model_for("speak", settings.checked(wanted, FOLDER, FOLDER, "tests"))
    assert model
    pull(model, quiet=True)
    return FOLDER


if __name__ == "__main__":
    for fetch in (kokoro, whisper, piper):
        fetch()
