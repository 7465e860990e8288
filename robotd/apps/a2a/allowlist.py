"""The owner's file of who may open a session, and for how much (format 1)."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import printable

_WHAT = "allowlist"


class SessionLimits(Struct, frozen=True):
    """The most that one session gets. The defaults are choices: about twenty fetches in an hour."""

    ttl_s: Annotated[float, Meta(gt=0, le=366 * 86400)] = 3600.0
    max_commands: Annotated[int, Meta(ge=0)] = 500
    wall_clock_secs: Annotated[float, Meta(ge=0)] = 1200.0


class Allowlist(Struct, frozen=True):
    """`callers` gives the thumbprint of each one's key, by the name that the trail will know it by."""

    version: Literal[1] = 1
    session: SessionLimits = field(default_factory=SessionLimits)
    callers: Annotated[dict[str, str], Meta(max_length=256)] = {}

    def name_of(self, thumbprint: str) -> str | None:
        return next((name for name, key in self.callers.items() if key == thumbprint), None)


def load(path: Path) -> Allowlist:
    """Raises SetupError."""
    found, label = files.load(path, Allowlist, _WHAT), files.describe(_WHAT, path)
    for name, key in found.callers.items():
        if not re.fullmatch(r"[\w-]{1,48}", name):
            raise SetupError(
                f'{label}: [callers] has the name "{printable(name)}". Use 1 to 48 letters, digits, - or _.'
            )
        if not re.fullmatch(r"[A-Za-z0-9_-]{43}", key):
            raise SetupError(
                f"{label}: `callers.{name}` is not a key's thumbprint. Give the 43 characters that "
                "`robotd token keygen` printed."
            )
        if (first := found.name_of(key)) != name:
            raise SetupError(f"{label}: `{first}` and `{name}` have the same key. Keep one of them.")
    return found
