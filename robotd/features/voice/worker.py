"""The process that holds one speech model and one sound device. It ends when the gateway does."""

import importlib.util
import os
import queue
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from robotd.common import confinement
from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.common.worker import ParentPipe, serve
from robotd.features.voice.messages import Cancel, Done, Load, News, Order, VoiceError, Waiting
from robotd.features.voice.models import model_for

Work = Callable[[Any, threading.Event], Done]
Tell = Callable[[News], None]

# The library that each engine needs, and the extra that installs it.
_NEEDS = {
    "kokoro": ("kokoro_onnx", "voice"),
    "piper": ("piper", "piper"),
    "openai": ("sounddevice", "sound"),
    "whisper": ("faster_whisper", "voice"),
}


def _work(parent: ParentPipe) -> NoReturn:
    confinement.step_back()
    work = _prepare(parent.receive(Load), parent.send)
    parent.send(Done())
    orders: queue.SimpleQueue[tuple[Order, threading.Event]] = queue.SimpleQueue()
    threading.Thread(target=_take, args=(parent, orders), daemon=True).start()
    while True:
        parent.send(work(*orders.get()))


def _take(parent: ParentPipe, orders: queue.SimpleQueue[tuple[Order, threading.Event]]) -> NoReturn:
    cancelled = threading.Event()
    with suppress(EOFError):
        while True:
            if isinstance(order := parent.receive(Order), Cancel):
                cancelled.set()
            else:
                cancelled = threading.Event()
                orders.put((order, cancelled))
    os._exit(0)


def _prepare(load: Load, tell: Tell) -> Work:
    """The quick checks come first, so that a missing part is told at once. Raises VoiceError."""
    settings = load.settings
    engine = settings.speak.engine if load.role == "speak" else "whisper"
    library, extra = _NEEDS[engine]
    for name in (library, "sounddevice"):
        if importlib.util.find_spec(name) is None:
            detail = f"The package {name} is missing. The owner can install it: pip install '.[{extra}]'"
            raise VoiceError("voice.library", detail)
    model = model_for(load.role, settings)
    paths = model.paths() if model else []
    threads = settings.threads or confinement.spare_cores()
    confinement.keep_offline()
    own = [Path(it) for it in (settings.speak.token_file, settings.speak.ca_file) if it]
    _confine(load, [model.folder, *paths] if model else own, tcp=model is None)

    # After the confinement, which does not bind threads that were there before it.
    from robotd.features.voice import engines, listener, remote, sound, speaker

    tell(Waiting("probe"))
    if load.role == "listen":
        device = sound.Device("input", settings.listen.device)
    else:
        device = sound.Device("output", settings.speak.device)
    tell(Waiting("model"))
    try:
        if model is None:
            maker: engines.Engine = remote.SpeechClient(settings.speak, settings.timeout_s)
        elif load.role == "listen":
            return listener.Listener(settings.listen, model.folder, threads, device, tell).hear
        else:
            local = engines.kokoro if engine == "kokoro" else engines.piper
            maker = local(settings.speak, paths[0], paths[1], threads)
    except VoiceError:
        raise
    except SetupError as error:
        raise VoiceError("voice.service", str(error)) from None
    except ImportError as error:
        raise VoiceError("voice.library", f"{error}. The owner can run: pip install '.[{extra}]'") from None
    except Exception as error:
        where = printable(str(model.folder), 400) if model else "the server"
        raise VoiceError(
            "voice.model",
            f"The model in {where} cannot be loaded: {printable(str(error), 200)}. Delete it and pull it.",
        ) from None
    say = speaker.Speaker(maker, device, tell).say
    return lambda order, cancelled: say(order.sentences, cancelled)


def _confine(load: Load, readable: list[Path], tcp: bool) -> None:
    # Kokoro's phonemizer leaves copies of a library behind when it is killed, so each worker clears up.
    scratch = Path(load.state_dir, f"{load.role}.tmp")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        scratch.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        detail = f"The state folder cannot be written: {error.strerror}. Free some space, or mend the disk."
        raise VoiceError("voice.failed", detail) from None
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    private = map(Path, (load.state_dir, *load.secrets))
    if not confinement.confine(private, readable, scratch, tcp, devices=["snd"]):
        print("The voice's worker cannot be confined, so it can open what robotd can.", file=sys.stderr)


if __name__ == "__main__":
    serve("voice", "voice", _work)
