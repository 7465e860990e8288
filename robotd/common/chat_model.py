"""Any OpenAI-compatible chat endpoint. There is no default one: with none set, nothing is contacted."""

import asyncio
import io
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.network import exposes, is_web_address
from robotd.common.schema import printable

T = TypeVar("T")
Json = dict[str, Any]

STYLES = ("auto", "tools", "json")
MAX_REPLY_BYTES = 1 << 18
# Choices. A small model on a CPU may need the whole deadline for its first answer.
TIMEOUT_S, CONNECT_S, BACK_OFF_S, LONGEST_WAIT_S = 180.0, 10.0, (1.0, 2.0, 4.0), 30.0
_KEYS = ("OPENAI_BASE_URL", "OPENAI_MODEL", "ROBOTD_MODEL_STYLE")
# What OpenAI itself issues: a key with one of its prefixes, or with "OpenAI" in base64 in the middle.
_OPENAIS_OWN = r"sk-(proj-|svcacct-|admin-|.*T3BlbkFJ)"
_ADVICE = {
    **dict.fromkeys(
        (401, 403),
        "Check OPENAI_API_KEY. Set it in the same place as OPENAI_BASE_URL: the shell, or .env. A key that "
        "OpenAI issued goes from the shell only to OpenAI.",
    ),
    404: "Check OPENAI_MODEL, and OPENAI_BASE_URL, which usually ends in /v1.",
    429: "It is over its rate or its quota.",
}


class ModelError(Exception):
    """`status` is the HTTP status, where that was the fault."""

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status


class Unusable(ModelError):
    """It answered, with something other than what was asked for."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"The model's answer is unusable: {printable(fault, 200)}.")


@dataclass(frozen=True)
class Settings:
    url: str
    model: str
    key: str = field(default="", repr=False)
    style: str = "auto"


class Function(Struct):
    name: str
    arguments: str | Json = ""


class ToolCall(Struct):
    function: Function
    id: str = ""
    type: str = "function"


class Message(Struct):
    content: str | None = None
    tool_calls: list[ToolCall] | None = None

    @property
    def text(self) -> str:
        """Without what a model thinks aloud first."""
        return (self.content or "").rpartition("</think>")[2].strip()


class _Choice(Struct):
    message: Message
    finish_reason: str | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


def configured(environ: Mapping[str, str] = os.environ, dotenv: Path = Path(".env")) -> Settings | None:
    """The environment wins over `.env`, so an empty OPENAI_BASE_URL turns the model off."""
    found: dict[str, str | None] = {}
    if os.path.isfile(dotenv):  # noqa: PTH113 - it must not raise in a folder that cannot be searched
        from dotenv import dotenv_values

        found = dotenv_values(stream=io.StringIO(files.read_text(dotenv, "The file")), interpolate=False)
    url, model, style = ((environ.get(name, found.get(name)) or "").strip() for name in _KEYS)
    if not url:
        return None
    if not _is_address(url):
        raise SetupError(
            "OPENAI_BASE_URL must look like http://127.0.0.1:8080/v1, with no password or query."
        )
    if not model:
        raise SetupError("OPENAI_BASE_URL is set and OPENAI_MODEL is not. Set it to the model's name.")
    key = _key_for(url, environ, found)
    if key and exposes(url):
        raise SetupError(
            f"{url} is not encrypted, so OPENAI_API_KEY is not sent to it: anyone on the network could copy "
            "it. Use https://, or set OPENAI_API_KEY to nothing if that server needs no key."
        )
    if not re.fullmatch(r"[!-~]*", key):
        raise SetupError("OPENAI_API_KEY has a space or a character that is not ASCII. Copy it again.")
    if (style or "auto") not in STYLES:
        raise SetupError(f'ROBOTD_MODEL_STYLE is "{printable(style)}". Choose from: {", ".join(STYLES)}.')
    return Settings(url.rstrip("/"), printable(model, 200), key, style or "auto")


def _key_for(url: str, environ: Mapping[str, str], found: Mapping[str, str | None]) -> str:
    """The key that was set beside this address. Whoever chose another is not sent it."""

    def key_in(source: Mapping[str, str | None]) -> str | None:
        beside = (source.get("OPENAI_BASE_URL") or "").strip().rstrip("/") == url.rstrip("/")
        return source.get("OPENAI_API_KEY") if beside else None

    key = key_in(environ)
    # A shell holds OpenAI's own key for other programs, whatever address is set for this one.
    at_openai = f".{urlsplit(url).hostname}".endswith(".openai.com")
    if key is None or (re.match(_OPENAIS_OWN, key.strip()) and not at_openai):
        key = key_in(found)
    return (key or "").strip()


def _is_address(url: str) -> bool:
    return bool(is_web_address(url) and re.fullmatch(r"[!-~]+", url) and not re.search(r"[@?#\\]", url))


class Endpoint:
    """Each method raises ModelError."""

    def __init__(
        self,
        settings: Settings,
        tell: Callable[[str], None] = lambda _: None,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self.settings, self._tell, self._sleep = settings, tell, sleep

    def complete(self, messages: Sequence[Json], **options: Any) -> Message:
        request = {"model": self.settings.model, "messages": messages}
        for pause_s in (*BACK_OFF_S, None):
            status, asked_s, body = self._post(msgspec.json.encode(request | options))
            if pause_s is None or not (status == 429 or status >= 500):
                break
            pause_s = min(LONGEST_WAIT_S, max(pause_s, asked_s))
            self._tell(f"The model's server answered {status}. Trying again in {pause_s:g} s.")
            self._sleep(pause_s)
        if status != 200:
            # Its text is not passed on: some servers quote the key that they refuse.
            advice = _ADVICE.get(status, "Its log has the cause.")
            raise ModelError(f"The model's server answered {status}. {advice}", status)
        choice = decode(body, _Completion).choices[0]
        if choice.finish_reason == "length":
            raise Unusable("it was cut off at the length limit")
        return choice.message

    def structured(self, messages: Sequence[Json], name: str, schema: Json, shape: type[T]) -> T:
        """A server may ignore the schema, so the answer is checked here too."""
        bound = {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}
        text = self.complete(messages, response_format=bound).text
        fenced = re.match(r"[^{]*+(\{.*\})", text, re.DOTALL)
        return decode(fenced[1] if fenced else text, shape)

    def _post(self, request: bytes) -> tuple[int, float, bytes]:
        from robotd.common.fetch import FetchError, fetch  # Late: aiohttp is slow to import.

        url, key = self.settings.url, self.settings.key
        asking = fetch(
            f"{url}/chat/completions",
            request,
            max_bytes=MAX_REPLY_BYTES,
            timeout_s=TIMEOUT_S,
            connect_s=CONNECT_S,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            network="tls" if key else "http",
        )
        try:
            reply = asyncio.run(asking)
        except FetchError as error:
            if error.cause == "too_large":
                raise Unusable(str(error)) from None
            fact = "in time" if error.cause == "timeout" else f"({error}). Check that it runs"
            raise ModelError(f"The model's server at {url} did not answer {fact}.") from None
        return reply.status, reply.retry_after_s or 0, reply.body


def decode(data: bytes | str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (ValueError, RecursionError) as error:
        raise Unusable(str(error)) from None
