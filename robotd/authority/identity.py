"""Who is calling, and with what authority."""

import hmac
import re
import secrets
from pathlib import Path

from msgspec import Struct

from robotd.common.errors import SetupError, os_errors
from robotd.common.files import write_atomic
from robotd.common.text import decode_text
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect

OPERATOR = "operator"
OPERATOR_TOKEN_FILE = "operator.token"
# The length keeps a truncated or emptied file from becoming a guessable token.
_TOKEN = re.compile(r"[!-~]{16,4096}")


class Caller(Struct, frozen=True):
    """`id` owns the caller's motions, jobs and allowance. `grant` is already within the ceiling."""

    id: str
    grant: Grant
    operator: bool = False
    expires_s: float | None = None  # on the monotonic clock
    edition: int = 0  # how many times the owner had changed the grants when it was identified

    def may(self, skill: str) -> bool:
        """Whether it could call the skill unaided. A route that shows a skill's reading asks this."""
        return self.grant.allows(skill) and (self.operator or not self.grant.needs_approval(skill))


class Unidentified(Exception):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail


class Identities:
    """With no `operator_token`, nobody is the operator."""

    def __init__(
        self, operator_token: str | None, ceiling: Grant, local_grant: Grant | None, edition: int = 0
    ) -> None:
        self._operator_token = operator_token.encode() if operator_token else None
        self.operator = Caller(OPERATOR, ceiling, operator=True, edition=edition)
        self._local = (
            Caller("local", intersect(local_grant, ceiling), edition=edition) if local_grant else None
        )

    def is_operator(self, token: str) -> bool:
        known = self._operator_token
        return known is not None and hmac.compare_digest(token.encode(errors="replace"), known)

    def identify(self, token: str | None, not_local: str | None) -> Caller:
        """`not_local` says why the request is not from this machine, or is None if it is.

        A token that was offered decides alone: a bad one never falls back to the local grant.
        """
        if token is not None:
            if self.is_operator(token):
                return self.operator
            raise Unidentified(
                "token.invalid",
                "This robot does not know that token. Send one of its own as `Authorization: Bearer TOKEN`.",
            )
        if self._local is not None and not_local is None:
            return self._local
        why = not_local if self._local else "the config has no `local_grant`"
        raise Unidentified(
            "token.missing", f"A token is needed, as {why}. Send `Authorization: Bearer TOKEN`."
        )


def operator_token(state_dir: Path) -> str:
    """The operator's token, made on first use and kept private. Raises SetupError."""
    path = state_dir / OPERATOR_TOKEN_FILE
    with os_errors(f"{path} cannot be made or read", "Mend the state folder, then restart robotd."):
        if not path.exists():
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomic(path, f"robotd_{secrets.token_urlsafe(32)}\n".encode(), 0o600)
        if path.stat().st_mode & 0o077:
            path.chmod(0o600)
        token = decode_text(path.read_bytes(), "replace").strip()
    if not _TOKEN.fullmatch(token):
        raise SetupError(f"{path} does not hold a token. Delete it and restart robotd to make a new one.")
    return token
