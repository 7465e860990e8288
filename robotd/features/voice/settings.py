"""The config's `[voice]` tables. Every key has a default, so a robot needs none of them."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from robotd.common import files, remote_service
from robotd.common.errors import SetupError
from robotd.common.network import Network
from robotd.common.schema import printable
from robotd.config.tables import Source

Engine = Literal["kokoro", "piper", "openai"]
_Name = Annotated[str, Meta(min_length=1, max_length=200)]

WHISPER = "Systran/faster-whisper-base"
# Each engine's model and voice, and the form of a voice's name.
_ENGINES: dict[Engine, tuple[str, str, str]] = {
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "af_heart", r"[abefhijpz][fm]_\w+"),
    "piper": ("rhasspy/piper-voices", "en_US-ljspeech-medium", r"[a-z]+_[A-Z]+-\w+-\w+"),
    "openai": ("tts-1", "alloy", r"\S.*"),
}
_HUB_NAME = r"[A-Za-z0-9][\w.-]{0,95}/[A-Za-z0-9][\w.-]{0,95}"


class Speaking(Struct, frozen=True):
    """Once checked, `model` and `voice` are filled in."""

    engine: Engine = "kokoro"
    model: str = ""
    voice: str = ""
    speed: Annotated[float, Meta(ge=0.5, le=2)] = 1.0
    device: _Name | None = None
    url: str | None = None
    token_file: str | None = None
    ca_file: str | None = None
    fingerprint: str | None = None
    network: Network = "tls"

    @property
    def service(self) -> remote_service.RemoteService:
        return remote_service.RemoteService(
            (self.url or "",),
            self.token_file,
            self.ca_file,
            fingerprint=self.fingerprint,
            network=self.network,
        )

    @property
    def exposure(self) -> str | None:
        if not (self.url and self.token_file):
            return None
        return self.service.exposure(self.url, "the key", "voice.speak")


class Listening(Struct, frozen=True):
    model: str = WHISPER
    language: Annotated[str, Meta(pattern=r"^([a-z]{2,3}|auto)$(?!\n)")] = "en"
    pause_s: Annotated[float, Meta(ge=0.2, le=5)] = 0.8
    device: _Name | None = None


class VoiceSettings(Struct, frozen=True):
    """Once checked, a model is an absolute folder or a name on the hub."""

    models_dir: str | None = None
    threads: Annotated[int, Meta(ge=1, le=32)] | None = None
    timeout_s: Annotated[float, Meta(ge=1, le=300)] = 60.0
    speak: Speaking = Speaking()
    listen: Listening = Listening()


class Keys(Struct):
    voice: VoiceSettings = VoiceSettings()


def read(keys: Keys, source: Source) -> dict[str, object]:
    voice = checked(keys.voice, source.folder, Path(source.config.state_dir), source.label)
    source.warnings += filter(None, [voice.speak.exposure])
    source.secrets += filter(None, [voice.speak.token_file])
    return {"voice": voice}


def checked(settings: VoiceSettings, folder: Path, state_dir: Path, label: str) -> VoiceSettings:
    """Raises SetupError. A model that is absent is no fault here: the robot must start without it."""
    models_dir = state_dir / "models"
    if settings.models_dir is not None:
        models_dir = files.resolve(settings.models_dir, folder, f"{label}: `voice.models_dir`")
    whisper = _model(settings.listen.model, folder, f"{label}: `voice.listen.model`")
    return replace(
        settings,
        models_dir=str(models_dir),
        speak=_speaking(settings.speak, folder, label),
        listen=replace(settings.listen, model=whisper),
    )


def _speaking(speak: Speaking, folder: Path, label: str) -> Speaking:
    model, voice, form = _ENGINES[speak.engine]
    speak = replace(speak, model=speak.model or model, voice=speak.voice or voice)
    if not re.fullmatch(form, speak.voice):
        raise SetupError(
            f'{label}: `voice.speak.voice` is "{printable(speak.voice)}". For {speak.engine}, give a name '
            f'such as "{voice}".'
        )
    if speak.engine != "openai":
        if {speak.url, speak.token_file, speak.ca_file, speak.fingerprint} != {None}:
            raise SetupError(
                f"{label}: [voice.speak] names a server, but {speak.engine} runs on the robot. Add "
                'engine = "openai", or remove `url`, `token_file`, `ca_file` and `fingerprint`.'
            )
        return replace(speak, model=_model(speak.model, folder, f"{label}: `voice.speak.model`"))
    if speak.url is None:
        raise SetupError(f'{label}: [voice.speak] needs a `url`, such as "https://gpu-box.local:8901/v1".')
    it = remote_service.checked(speak.service, folder, label, "voice.speak", "url")
    return replace(speak, url=it.urls[0], token_file=it.token_file, ca_file=it.ca_file)


def _model(text: str, folder: Path, what: str) -> str:
    if text.startswith(("/", "./", "../", "~")):
        return str(files.resolve(text, folder, what))
    if not re.fullmatch(_HUB_NAME, text, re.ASCII) or re.search(r"--|\.\.", text):
        raise SetupError(
            f'{what} is "{printable(text)}". Give a name on the Hugging Face hub, as "OWNER/NAME", or a '
            'folder that starts with "/" or "./".'
        )
    return text
