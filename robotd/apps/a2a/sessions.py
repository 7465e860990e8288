"""A session is a token handed on from the server's own. The server keeps it, and the caller gets a secret.

The daemon so does all the narrowing and counting, and a caller who is struck off has nothing left to use.
"""

import asyncio
import hashlib
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from a2a.server.tasks import InMemoryTaskStore
from msgspec.structs import replace

from robotd.apps.a2a import allowlist
from robotd.apps.a2a.authenticator import VerifiedCaller
from robotd.apps.daemon_proxy import DaemonProxy
from robotd.client import Client, RobotError
from robotd.client.results import Json
from robotd.common import jws
from robotd.common.errors import Refusal, SetupError
from robotd.envelope.capsule import to_capsule
from robotd.envelope.grant import Budget
from robotd.envelope.intersection import intersect

# A new session has a new budget, and takes from an allowance of tokens that all callers share.
OPENINGS, OPENINGS_S = 16, 600.0
_PREFIX = "a2a:"

_log = logging.getLogger(__name__)


@dataclass(eq=False)
class Session:
    """`id` is its token's. `ended` hangs up on its calls, whether or not the daemon can be reached."""

    id: str
    name: str
    thumbprint: str
    token: str = field(repr=False)
    ends_s: float
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    tasks: InMemoryTaskStore = field(default_factory=InMemoryTaskStore)
    finished: deque[str] = field(default_factory=deque)


def token_id(token: str | None) -> str:
    """Raises SetupError for the operator's token, which an exposed process must not hold, or for none."""
    try:
        return str(jws.unverified(token or "")[1]["jti"])
    except (ValueError, KeyError):
        raise SetupError(
            "The A2A door needs a token of its own, not the operator's: it is the most that any session "
            "gets. Make one with `robotd token issue a2a --grant G --ttl 365d`, and give it as --token-file."
        ) from None


class Sessions:
    """Each caller has one at a time. Raises SetupError."""

    def __init__(self, proxy: DaemonProxy, path: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self.allowlist = allowlist.load(path)
        self._proxy, self._path, self._clock, self._own = proxy, path, clock, token_id(proxy.own)
        self._live: dict[bytes, Session] = {}
        self._opened: dict[str, deque[float]] = {}
        self._fault = ""
        self._changing = asyncio.Lock()

    def find(self, secret: str | None) -> Session | None:
        session = self._live.get(_digest(secret or ""))
        return session if session and self._clock() < session.ends_s else None

    async def open(self, who: VerifiedCaller) -> Json:
        """Raises Refusal or RobotError."""
        opened = self._opened.setdefault(who.thumbprint, deque(maxlen=OPENINGS))
        terms = self.allowlist.session
        if len(opened) == OPENINGS and self._clock() - opened[0] < OPENINGS_S:
            detail = (
                f"A caller may open {OPENINGS} sessions in {OPENINGS_S:g} s. Go on with the last, or wait."
            )
            raise Refusal("rate.sessions", detail)
        opened.append(self._clock())
        budget = Budget(wall_clock_secs=terms.wall_clock_secs, max_commands=terms.max_commands)
        capsule = to_capsule(intersect(who.grant, replace(who.grant, budget=budget)))
        ttl_s = min(who.ttl_s or terms.ttl_s, terms.ttl_s)
        async with self._changing:
            self._drop(lambda session: session.thumbprint == who.thumbprint)
            await self._revoke_the_dropped()
            issued = await self._proxy.ask(
                self._proxy.own, lambda robot: robot.issue_token(_PREFIX + who.name, capsule, ttl_s)
            )
            secret, ends_s = secrets.token_urlsafe(32), self._clock() + issued.expires_in_s
            self._live[_digest(secret)] = Session(issued.id, who.name, who.thumbprint, issued.token, ends_s)
        shown = await self._proxy.ask(self._proxy.own, lambda robot: robot.token(issued.id))
        _log.info("%s opened the session %s.", who.name, issued.id)
        return {
            "session": secret,
            "id": issued.id,
            "expires_in_s": issued.expires_in_s,
            "allows": shown["allows"],
        }

    async def close(self, which: Callable[[Session], bool]) -> None:
        self._drop(which)
        async with self._changing:
            with suppress(RobotError):
                await self._revoke_the_dropped()

    async def review(self) -> None:
        """Read the allowlist again, and end what has lapsed. One that cannot be read admits nobody."""
        try:
            self.allowlist, self._fault = allowlist.load(self._path), ""
        except SetupError as error:
            if str(error) != self._fault:
                _log.error("%s Until then nobody is admitted.", error)
            self.allowlist, self._fault = allowlist.Allowlist(), str(error)

        def lapsed(session: Session) -> bool:
            # The daemon ends an expired token's motion, and its word on that should reach the caller.
            return self.allowlist.name_of(session.thumbprint) is None or self._clock() > session.ends_s + 5

        if any(map(lapsed, self._live.values())):
            await self.close(lapsed)

    def _drop(self, which: Callable[[Session], bool]) -> None:
        for digest in [digest for digest, session in self._live.items() if which(session)]:
            session = self._live.pop(digest)
            session.ended.set()
            _log.info("The session %s of %s has ended.", session.id, session.name)

    async def _revoke_the_dropped(self) -> None:
        """Also those of an earlier run, and those that could not be revoked when they were dropped."""
        kept = {session.id for session in self._live.values()}

        def revoke(robot: Client) -> None:
            for it in robot.tokens():
                ours = it["parent"] == self._own and it["subject"].startswith(_PREFIX)
                if ours and it["state"] in ("active", "held") and it["id"] not in kept:
                    robot.revoke_token(it["id"])

        await self._proxy.ask(self._proxy.own, revoke)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
