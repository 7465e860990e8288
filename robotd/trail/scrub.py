"""Keeps secrets and media out of the trail, and a caller's text short and inert."""

import math
import re
from collections.abc import Iterable
from hashlib import sha256
from itertools import islice
from typing import Any, TypeVar

from msgspec.structs import replace

from robotd.common.schema import printable
from robotd.envelope.grant import Grant
from robotd.trail.events import Actor, Base

MAX_TEXT = 300
MAX_VALUES = 32  # in one call's arguments
_MAX_NUMBERS = 8  # a longer list may be pixels or sound
_REMOVED = "[removed]"
_SECRET_NAME = re.compile(r"token|secret|passw|authoriz|credential|key$|image|jpe?g|png|audio|wav$|pcm", re.I)
_SECRET = re.compile(
    r"robotd_[\w-]{16,}|eyJ[\w.-]{8,}|-----BEGIN.*|(?:Bearer|DPoP) [\w.~+/=-]{16,}|[\w+/=-]{48,}",
    re.A | re.S,
)
_DIGEST_BYTES = 4

_E = TypeVar("_E", bound=Base)


def _mark(found: re.Match[str]) -> str:
    """Two long ids must stay two, so each leaves a mark too short to recover it from."""
    return f"[removed {sha256(found[0].encode(errors='replace')).digest()[:_DIGEST_BYTES].hex()}]"


class Scrubber:
    """Removes whatever has the shape of a token, a key or encoded media, and `secrets` of any shape."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets = {secret for secret in secrets if secret}

    def text(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, _REMOVED)
        text = _SECRET.sub(_mark, text[: 2 * MAX_TEXT])
        if len(text) <= MAX_TEXT and text.isprintable():
            return text
        return printable(text, MAX_TEXT)[: MAX_TEXT + 3]

    def event(self, event: _E) -> _E:
        changes: dict[str, object] = {}
        for name in event.__struct_fields__:
            value = getattr(event, name)
            if isinstance(value, str):
                changes[name] = self.text(value)
            elif isinstance(value, Actor):
                changes[name] = replace(value, id=self.text(value.id))
            elif name == "args":
                changes[name] = self._value(value, [MAX_VALUES]) if isinstance(value, dict) else {}
            elif name == "clamped" and isinstance(value, dict):
                changes[name] = {key: (a, b, self.text(limit)) for key, (a, b, limit) in value.items()}
            elif name == "bounded" and isinstance(value, dict):
                changes[name] = {
                    key: tuple(self.text(it) if isinstance(it, str) else it for it in values)
                    for key, values in value.items()
                }
        return replace(event, **changes)

    def grant(self, grant: Grant) -> Grant:
        """A holder writes the names in a grant that it hands on."""
        return replace(
            grant,
            name=self.text(grant.name),
            skills=frozenset(map(self.text, grant.skills)),
            approval=frozenset(map(self.text, grant.approval)),
            arms={self.text(name): arm for name, arm in grant.arms.items()},
            grippers={self.text(name): force_n for name, force_n in grant.grippers.items()},
            keep_out=tuple(replace(zone, name=self.text(zone.name)) for zone in grant.keep_out),
            drivers={
                self.text(driver): {
                    self.text(name): replace(it, names=it.names and frozenset(map(self.text, it.names)))
                    for name, it in limits.items()
                }
                for driver, limits in grant.drivers.items()
            },
        )

    def _value(self, value: object, left: list[int]) -> Any:
        left[0] -= 1
        if left[0] < 0:
            return _REMOVED
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            kept = {}
            for key, item in islice(value.items(), MAX_VALUES):
                name = self.text(str(key))
                kept[name[:64]] = _REMOVED if _SECRET_NAME.search(name) else self._value(item, left)
                if left[0] < 0:
                    break
            return kept
        if isinstance(value, list | tuple) and len(value) <= _MAX_NUMBERS:
            return [self._value(item, left) for item in value]
        if isinstance(value, int | float) and -1e18 < value < 1e18 and math.isfinite(value):
            return value
        return None if value is None else _REMOVED
