"""The token that actions run under: the workspace's own, handed on within SAFETY.md.

So the daemon enforces those limits, on every tick, and ending the token ends whatever it was doing.
"""

import math
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from robotd.apps.workspace.folder import WatchedFile
from robotd.apps.workspace.markdown import Block, FileError
from robotd.apps.workspace.pages import Problem, problem_of
from robotd.apps.workspace.records import Records
from robotd.apps.workspace.safety import Safety, budget_left, check_names, narrowed, tighter
from robotd.client import Client, RobotError
from robotd.client.results import Json
from robotd.common import jws
from robotd.common.errors import SetupError
from robotd.envelope.capsule import grant_from_capsule, to_capsule
from robotd.envelope.grant import Grant

REFRESH_S = 2.0
_LONGEST_S = 366 * 86400  # the daemon cuts it to the life of the token above
_FOR_GOOD = ("token.revoked", "token.expired")


class ActionToken:
    """`hold` says why no action may run. `listing` is the reply of /skills under the lent token."""

    def __init__(self, token: str, connect: Callable[[str], Client], records: Records) -> None:
        self._id, self.robot = identify(token)
        self.owner = connect(token)
        self.client: Client | None = None
        self.listing: Json = {"skills": [], "allows": []}
        self.hold: Problem | None = None
        self.loosened: Problem | None = None
        self.limits = Safety()
        self._connect, self._records = connect, records
        self._subject = f"workspace-{records.id}"
        self._lent: tuple[Grant, Safety] | None = None
        self._may_have_lent = True  # as by an earlier run that was killed
        self._checked_s = -math.inf

    def keep(self, file: WatchedFile[tuple[Safety, Block]], now_s: float, at_once: bool) -> None:
        """Bring the lent token into line with the file."""
        if not file.settled or (self.hold and self.hold.code in _FOR_GOOD):
            return
        if not at_once and now_s < self._checked_s + REFRESH_S:
            return
        self._checked_s = now_s
        try:
            if self.client:
                # One that the operator has revoked must not simply be replaced.
                self.listing = self.client.request("GET", "/skills")
            self.hold = self._follow(file)
        except RobotError as error:
            self.hold = Problem(error.code, error.detail)
        if self.client is None or (self.hold and self.hold.code in _FOR_GOOD):
            self.listing = {"skills": [], "allows": []}

    def end(self) -> None:
        with suppress(RobotError):
            self._take_back()
        self.owner.close()

    def _follow(self, file: WatchedFile[tuple[Safety, Block]]) -> Problem | None:
        try:
            if file.fault or file.value is None:
                raise file.fault or FileError("It has not been read.")
            written, block = file.value
            own = self.owner.token(self._id)
            grant, skills = grant_from_capsule(own["grant"], own["grant_name"]), self.owner.skills()
            recipes = (
                {it["name"] for it in self.owner.recipes()} if written.skills or written.forbid else set()
            )
            check_names(written, block, skills, recipes, grant)
        except FileError as fault:
            self._take_back()
            return replace(problem_of(file.name, fault), code="safety.unusable")
        # The agent may be able to write the file too, so an edit can only tighten what is in force.
        self.limits = tighter(self._records.safety or written, written)
        self._records.set_safety(self.limits)
        self.loosened = None
        if looser := [key for key, it in self.limits.plain().items() if written.plain().get(key) != it]:
            detail = (
                f"It loosens {', '.join(looser)}. The tighter limits stay in force until a person runs "
                "`robotd workspace DIR --accept-safety`."
            )
            self.loosened = Problem("safety.loosened", detail, file.name, block.line_of(looser[0]))
        wanted = narrowed(grant, self.limits, skills), self.limits
        if wanted != self._lent:
            self._take_back()
            self._lend(wanted, own["holder"])
        return None

    def _lend(self, wanted: tuple[Grant, Safety], holder: str | None) -> None:
        grant = replace(wanted[0], budget=budget_left(wanted[1], self.owner.token(self._id)["spent"]))
        self._may_have_lent = True
        issued = self.owner.issue_token(self._subject, to_capsule(grant), _LONGEST_S, holder=holder)
        self.client, self._lent = self._connect(issued.token), wanted
        self.listing = self.client.request("GET", "/skills")

    def _take_back(self) -> None:
        if self.client:
            self.client.close()
        self.client = self._lent = None
        if self._may_have_lent:
            for it in self.owner.tokens():
                if (it["subject"], it["parent"]) == (self._subject, self._id) and it["expires_in_s"]:
                    self.owner.revoke_token(it["id"])
            self._may_have_lent = False


def identify(token: str) -> tuple[str, str]:
    """Its id and its robot's, as it claims them. The daemon is the judge. Raises SetupError."""
    try:
        _, claims = jws.unverified(token)
        return str(claims["jti"]), str(claims["aud"])
    except (ValueError, KeyError):
        raise SetupError(
            "A workspace needs a token of its own, and never takes the operator's. Make one with "
            "`robotd token issue NAME --grant GRANT`."
        ) from None
