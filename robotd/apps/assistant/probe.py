"""`robotd llm-test`: can this endpoint plan? It asks about a made-up skill, and needs no robot."""

import time
from collections.abc import Callable

from robotd.apps.assistant.model import Model, Proposal
from robotd.client.results import Json
from robotd.common.chat_model import Endpoint, ModelError, Unusable
from robotd.common.schema import printable

_SKILLS: list[Json] = [
    {
        "name": "go_to",
        "summary": "Drive to a named place.",
        "limits": [],
        "arguments": {
            "type": "object",
            "properties": {"place": {"type": "string", "maxLength": 48}},
            "required": ["place"],
            "additionalProperties": False,
        },
    }
]
_GOAL = [{"role": "user", "content": "Places: kitchen; hall\nGoal: go to the kitchen"}]


def probe(endpoint: Endpoint) -> Json:
    """`ok` says whether the style that is set, or with `auto` either style, gave the right plan."""
    model, settings = Model(endpoint), endpoint.settings
    checks = {"chat": _timed(lambda: _greet(endpoint))}
    if checks["chat"]["ok"]:
        checks["tools"] = _timed(lambda: _judged(model.by_tools(_SKILLS, _GOAL)))
        checks["json"] = _timed(lambda: _judged(model.by_json(_SKILLS, _GOAL)))
    ok = any(it["ok"] for name, it in checks.items() if name != "chat" and settings.style in ("auto", name))
    return {"ok": ok, "url": settings.url, "model": settings.model, "checks": checks}


def _greet(endpoint: Endpoint) -> str:
    said = endpoint.complete([{"role": "user", "content": "Answer with one word: ready"}]).text
    return f'It answered "{printable(said)}".'


def _judged(proposal: Proposal) -> str:
    if not proposal.steps:
        raise Unusable("it proposed no step")
    steps = [(it.skill, it.arguments) for it in proposal.steps]
    if [(skill, str(given.get("place")).lower()) for skill, given in steps] != [("go_to", "kitchen")]:
        raise Unusable(f"to go to the kitchen, it proposed {steps}")
    return "It planned the one right step."


def _timed(check: Callable[[], str]) -> Json:
    began_s = time.monotonic()
    try:
        ok, detail = True, check()
    except ModelError as error:
        ok, detail = False, str(error)
    return {"ok": ok, "detail": detail, "seconds": round(time.monotonic() - began_s, 2)}
