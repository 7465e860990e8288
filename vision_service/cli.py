"""The `robotd-vision` command."""

import argparse
import asyncio
import importlib.util
import json
import logging
import math
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from aiohttp import web

from vision_service import tls
from vision_service.errors import SetupError

if TYPE_CHECKING:
    from vision_service.app import Service
    from vision_service.backends import Detector
    from vision_service.backends.chat import ChatModel

log = logging.getLogger("robotd-vision")

DEFAULT_MODEL = "google/owlvit-base-patch32"
SPEECH_MODEL = "onnx-community/Kokoro-82M-v1.0-ONNX"
MIN_TOKEN_CHARS = 16
_INSTALL = "Install it with: pip install '.[vision]'"


def _positive(kind: type[int] | type[float], most: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) <= most or math.isinf(value):
            limit = f" and at most {most:g}" if most < math.inf else ""
            raise argparse.ArgumentTypeError(f"must be above 0{limit}")
        return value

    return number


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        "robotd-vision", description="Find objects in robots' pictures, over HTTP.", allow_abbrev=False
    )

    def add(flag: str, value: str, help: str, **options: object) -> None:
        default = " (default: %(default)s)" if "default" in options else ""
        flags.add_argument(flag, metavar=value, help=help + default, **options)  # type: ignore[arg-type]

    count = _positive(int)
    add("--listen", "HOST:PORT", "port 0 takes any free one", default="127.0.0.1:8901")
    add("--token-file", "FILE", "the tokens that callers may use, one a line", type=Path)
    flags.add_argument("--no-auth", action="store_true", help="serve other machines without a token")
    add("--tls-certificate", "FILE", "PEM; off loopback, one is made if none is given", type=Path)
    add("--tls-key", "FILE", "PEM", type=Path)
    networks = {"choices": ("tls", "http"), "default": "tls"}
    add("--network", "tls|http", "http serves plain HTTP off loopback too", **networks)
    backends = ("auto", "transformers", "openai", "colour")
    add("--backend", "|".join(backends), "what finds objects", choices=backends, default="auto")
    add("--model", "NAME", f"a transformers detector, by hub name or folder (default: {DEFAULT_MODEL})")
    add("--device", "DEVICE", "cpu, cuda or cuda:N; auto takes CUDA where there is one", default="auto")
    add("--threads", "N", "CPU threads for the model (default: one for each core)", type=count)
    add("--max-batch", "N", "pictures in one pass (default: 16 on CUDA, 1 on a CPU)", type=count)
    add("--min-confidence", "X", "the least that counts (default: by backend)", type=_positive(float, 1))
    add("--vocabulary", "FILE", "the everyday things that a detector knows of, one a line", type=Path)
    add("--chat-url", "URL", "an OpenAI-compatible API, such as http://127.0.0.1:11434/v1")
    add("--chat-model", "NAME", "its vision model; repeat to offer more for /vision/judge", action="append")
    add("--chat-key-file", "FILE", "its API key", type=Path)
    add("--chat-network", "tls|http", "http sends it pictures in plain HTTP off loopback", **networks)
    speech = f"serve Kokoro at /v1/audio/speech, by hub name or folder (default: {SPEECH_MODEL})"
    add("--speech", "MODEL", speech, nargs="?", const=SPEECH_MODEL)
    add("--max-queue", "N", "requests let in at once; more get 503", type=count, default=32)
    add("--max-bytes", "N", "of one picture", type=count, default=8 << 20)
    add("--max-pixels", "N", "of one picture", type=count, default=4096 * 3072)
    add("--timeout-s", "S", "for one request", type=_positive(float), default=60.0)
    return flags


def _lines(path: Path, flag: str) -> list[str]:
    try:
        with path.open("rb") as file:
            data = file.read(1 << 20)
        lines = [line.strip() for line in data.decode(json.detect_encoding(data)).splitlines()]
    except (OSError, UnicodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise SetupError(f"{flag} {path} cannot be read: {reason}. Check the file.") from None
    if not (kept := [line for line in lines if line and not line.startswith("#")]):
        raise SetupError(f"{flag} {path} is empty. Fill it in.")
    return kept


def _secrets(path: Path, flag: str, min_chars: int) -> list[str]:
    secrets = _lines(path, flag)
    if not all(re.fullmatch(rf"[!-~]{{{min_chars},4096}}", secret) for secret in secrets):
        raise SetupError(f"{flag} {path}: each line must be {min_chars} or more ASCII characters, no spaces.")
    return secrets


def _address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([\da-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise SetupError(f"--listen is {text!r}. Give a host and a port, such as 0.0.0.0:8901 or [::1]:8901.")
    return match[1] or match[2], int(match[3])


def _pair(options: argparse.Namespace, host: str) -> tuple[Path, Path] | None:
    if options.tls_certificate and options.tls_key:
        return options.tls_certificate, options.tls_key
    if options.tls_certificate or options.tls_key:
        raise SetupError("TLS needs both --tls-certificate and --tls-key. Add the other.")
    return None if options.network == "http" or tls.is_loopback(host) else tls.own_pair(host)


def _chat(options: argparse.Namespace) -> "ChatModel | None":
    from vision_service.backends.chat import ChatModel

    if not (options.chat_url or options.chat_model or options.chat_key_file or options.backend == "openai"):
        return None
    if not (options.chat_url and options.chat_model):
        raise SetupError("A chat model needs both --chat-url and --chat-model. Add what is missing.")
    try:
        url = urlsplit(options.chat_url)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in url.netloc or url.query or url.fragment:
        raise SetupError("--chat-url must be like http://127.0.0.1:11434/v1. A key goes in --chat-key-file.")
    if url.scheme == "http" and not tls.is_loopback(url.hostname or ""):
        why = f"--chat-url {options.chat_url} is not encrypted: anyone on the network could copy"
        if options.chat_key_file:
            raise SetupError(f"{why} the key. Use https://, or leave out --chat-key-file if it needs none.")
        if options.chat_network != "http":
            raise SetupError(f"{why} the pictures. Use https://, or accept that with --chat-network http.")
    key = _secrets(options.chat_key_file, "--chat-key-file", 1)[0] if options.chat_key_file else None
    return ChatModel(options.chat_url, options.chat_model, key)


def _detector(options: argparse.Namespace, chat: "ChatModel | None") -> "Detector":
    from vision_service.backends.colour import ColourDetector

    installed = all(importlib.util.find_spec(name) for name in ("torch", "transformers"))
    backend = options.backend
    if backend == "auto":
        backend = "transformers" if installed or options.model else "openai" if chat else "colour"
    if backend == "transformers":
        if not installed:
            raise SetupError(f"The transformers backend needs PyTorch and transformers. {_INSTALL}")
        from vision_service.backends.local import LocalDetector

        model = options.model or DEFAULT_MODEL
        return LocalDetector(model, options.device, options.threads, options.max_batch)
    if options.model:
        raise SetupError(f"--model is for the transformers backend, not {backend}. Remove one of the two.")
    if chat and backend == "openai":
        return chat
    log.warning("No model is in use. The plain colour detector takes any red patch for a red cup.")
    return ColourDetector()


def _service(options: argparse.Namespace, host: str) -> "Service":
    try:
        from vision_service.app import Service
    except ModuleNotFoundError as error:
        raise SetupError(f"The service needs the package {error.name}. {_INSTALL}") from None
    from vision_service.errors import Problem
    from vision_service.requests import checked_names
    from vision_service.routes import Limits, Routes
    from vision_service.speech import Speech

    if options.token_file and options.no_auth:
        raise SetupError("--token-file and --no-auth contradict each other. Keep one.")
    if not (options.token_file or options.no_auth or tls.is_loopback(host)):
        raise SetupError(f"Other machines can reach {host}. Give --token-file, or --no-auth to let all in.")
    tokens = _secrets(options.token_file, "--token-file", MIN_TOKEN_CHARS) if options.token_file else []
    chat = _chat(options)
    detector = _detector(options, chat)
    if options.min_confidence:
        detector.min_confidence = options.min_confidence
    if options.vocabulary:
        try:
            detector.vocabulary = checked_names(_lines(options.vocabulary, "--vocabulary"))
        except Problem as problem:
            raise SetupError(f"--vocabulary {options.vocabulary}: {problem.detail}") from None
    limits = Limits(options.max_bytes, options.max_pixels, options.max_queue, options.timeout_s)
    speech = Speech(options.speech, options.device, options.threads) if options.speech else None
    return Service(Routes(detector, chat, limits), tokens, speech)


async def _serve(options: argparse.Namespace) -> None:
    host, port = _address(options.listen)
    service, pair = _service(options, host), _pair(options, host)
    context, fingerprint = tls.serving(*pair) if pair else (None, None)
    await service.runner.setup()
    try:
        try:
            await web.TCPSite(service.runner, host, port, ssl_context=context).start()
        except (OSError, UnicodeError) as error:
            raise SetupError(f"Cannot listen on {options.listen}: {error}. Change --listen.") from None
        await service.load()
        serving = asyncio.create_task(service.serve())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        url = f"{'https' if pair else 'http'}://{options.listen.rpartition(':')[0]}"
        trust = f"\nIts certificate is {pair[0]}, with the fingerprint {fingerprint}" if pair else ""
        print(f"robotd-vision is ready at {url}:{service.runner.addresses[0][1]}{trust}", flush=True)
        await serving
    except asyncio.CancelledError:
        pass
    finally:
        await service.close()


def main() -> None:
    options = parser().parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Loading a model cannot be cancelled more gently.
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        asyncio.run(_serve(options))
    except SetupError as error:
        print(f"robotd-vision: {error}", file=sys.stderr)
        sys.exit(2)
