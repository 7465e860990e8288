"""Which files each model is made of, and where on the robot they lie."""

from dataclasses import dataclass
from pathlib import Path

from robotd.common.schema import printable
from robotd.features.voice.messages import Role, VoiceError
from robotd.features.voice.settings import VoiceSettings

# On a CPU it is as fast as the full one, at under a third of the size.
KOKORO_WEIGHTS = "onnx/model_quantized.onnx"


@dataclass(frozen=True)
class Model:
    """`name` is the hub's, or None for the owner's own folder. Only some models have the `optional` files."""

    role: Role
    name: str | None
    folder: Path
    files: tuple[str, ...]
    optional: tuple[str, ...] = ()

    def missing(self) -> list[str]:
        """Raises OSError."""
        return [name for name in self.files if not (self.folder / name).is_file()]

    def paths(self) -> list[Path]:
        """Of `files`. Raises VoiceError."""
        where = f"the folder {printable(self.folder.name, 100)}"  # callers read this, so not its path
        try:
            missing = self.missing()
        except OSError as error:
            detail = f"The model in {where} cannot be read: {error.strerror}. Let robotd's user read it."
            raise VoiceError("voice.model", detail) from None
        if missing:
            advice = "The owner can fetch it with `robotd models pull`." if self.name else "Put it there."
            raise VoiceError("voice.model", f"The model in {where} lacks {missing[0]}. {advice}")
        return [self.folder / name for name in self.files]


def model_for(role: Role, settings: VoiceSettings) -> Model | None:
    """None where a server does the work."""
    source = settings.speak.model if role == "speak" else settings.listen.model
    name = None if source.startswith("/") else source
    folder = Path(settings.models_dir or "") / name.replace("/", "--") if name else Path(source)
    voice = settings.speak.voice
    if role == "listen":
        optional = ("vocabulary.txt", "vocabulary.json", "preprocessor_config.json")
        # Without its own tokenizer, faster-whisper would go to the network for one.
        return Model(role, name, folder, ("config.json", "tokenizer.json", "model.bin"), optional)
    if settings.speak.engine == "kokoro":
        return Model(role, name, folder, (f"voices/{voice}.bin", KOKORO_WEIGHTS))
    if settings.speak.engine == "piper":
        locale, speaker, quality = voice.split("-")
        stem = f"{locale.partition('_')[0]}/{locale}/{speaker}/{quality}/{voice}" if name else voice
        return Model(role, name, folder, (f"{stem}.onnx.json", f"{stem}.onnx"))
    return None
