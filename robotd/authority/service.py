"""Tokens, budgets, leases and approvals, joined up. The gateway has one, and uses it from its event loop."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from robotd.authority.approvals import WAIT_S, Approvals
from robotd.authority.budgets import LOCAL, Budgets
from robotd.authority.clock import Clocks
from robotd.authority.identity import OPERATOR, OPERATOR_TOKEN_FILE, Caller, Identities, Unidentified
from robotd.authority.leases import Leases
from robotd.authority.pairing import Pairing
from robotd.authority.proofs import Proofs, Signed
from robotd.authority.records import Issued, TokenChange
from robotd.authority.signing import Signer
from robotd.authority.store import Store
from robotd.authority.tokens import Tokens
from robotd.common.errors import Refusal
from robotd.common.files import write_atomic
from robotd.common.listeners import Listeners
from robotd.common.processes import RELOADED
from robotd.envelope.grant import Grant

TICK_S = 0.1


class Authority:
    """Both grants have been through `canonical`, which resolves skill aliases."""

    def __init__(
        self,
        state_dir: Path,
        key: Ed25519PrivateKey,
        operator_token: str | None,
        ceiling: Grant,
        local_grant: Grant | None,
        canonical: Callable[[Grant], Grant],
        clocks: Clocks | None = None,
        approval_wait_s: float = WAIT_S,
    ) -> None:
        clocks = clocks or Clocks()
        self._state_dir = state_dir
        self._grants = ceiling, local_grant
        self._operator_token, self._edition = operator_token, 0
        self._identities = Identities(operator_token, *self._grants)
        self._rotating = asyncio.Lock()
        self.rotations = Listeners[str]()
        signer = Signer(key)
        self.robot = signer.robot
        self.store = Store(state_dir)
        self.tokens = Tokens(signer, self.store, clocks, ceiling, canonical)
        self.budgets = Budgets(self.store, self.tokens, clocks.monotonic)
        self.leases = Leases(self.tokens.rank, clocks.monotonic)
        self.approvals = Approvals(clocks.monotonic, approval_wait_s)
        self.proofs = Proofs(clocks.monotonic)
        self.pairing = Pairing(clocks.monotonic)
        self.tokens.listeners.add(self._token_changed)

    def identify(self, token: str | None, not_local: str | None, signed: Signed | None = None) -> Caller:
        """As `Identities.identify`, with issued tokens too. Raises Unidentified."""
        try:
            caller, holder = self._identities.identify(token, not_local), None
        except Unidentified:
            if token is None:
                raise
            caller, holder = self.tokens.identify(token)
            caller = replace(caller, edition=self._edition)
        self.proofs.check(caller.id, token or "", holder, signed)
        return caller

    def knows(self, token: str) -> bool:
        """Whether it is in force. Costs no signature check, so a flood of forgeries can be limited first."""
        return self._identities.is_operator(token) or self.tokens.knows(token)

    def confirm(self, caller: Caller) -> None:
        """Raises Refusal if the caller's token has ended, or its grant changed, since it was identified."""
        if caller.edition != self._edition:
            raise Refusal(*RELOADED)
        if caller.id == OPERATOR and caller is not self._identities.operator:
            raise Refusal("token.revoked", f"The operator's token was replaced. See {OPERATOR_TOKEN_FILE}.")
        self.tokens.lineage(caller)

    def callers_of(self, skill: str) -> list[str]:
        """Everyone but the operator whose grant allows it, by name or by `*`."""
        ceiling, local = self._grants
        here = [LOCAL] if local and local.allows(skill) and ceiling.allows(skill) else []
        return here + [caller for caller, grant in self.tokens.lent().items() if grant.allows(skill)]

    async def sign_in(self, name: str, ttl_s: float) -> Issued:
        """A console's token: the operator's powers, with a teleoperator's rank. Raises Refusal."""
        operator = self._identities.operator
        return await self.tokens.issue(operator, name, Grant("console"), ttl_s, "teleoperator", console=True)

    async def rotate_operator(self) -> str:
        """Give a new operator's token. Consoles are signed out, and other tokens stay. Raises Refusal."""
        # Shielded, or a hang-up could leave one token in the file and another in force.
        return await asyncio.shield(self._rotate())

    async def _rotate(self) -> str:
        token = f"robotd_{secrets.token_urlsafe(32)}"
        async with self._rotating:
            try:
                await asyncio.to_thread(
                    write_atomic, self._state_dir / OPERATOR_TOKEN_FILE, f"{token}\n".encode()
                )
            except OSError as error:
                raise Refusal(
                    "authority.unsaved",
                    f"{OPERATOR_TOKEN_FILE} cannot be written: {error.strerror}. The old token still works. "
                    "Mend the state folder and try again.",
                ) from None
            self._operator_token = token
            self._identities = Identities(token, *self._grants, self._edition)
            self.rotations.tell(token)
            self.leases.release(OPERATOR)
            self.pairing.withdraw_all()
            self.tokens.sign_out_consoles()
            with suppress(Refusal):  # saving is retried, and the new token must be handed over
                await self.store.saved()
        return token

    def reload(self, ceiling: Grant, local_grant: Grant | None) -> None:
        """Tokens and what they have spent stay. Every caller must be identified again."""
        self._grants, self._edition = (ceiling, local_grant), self._edition + 1
        self._identities = Identities(self._operator_token, *self._grants, self._edition)
        self.tokens.set_ceiling(ceiling)
        self.halted(*RELOADED)

    def halted(self, code: str, detail: str) -> None:
        """The robot has left `enabled`. No call from before may run after, and no stream is left."""
        self.approvals.withdraw(None, code, detail)
        self.leases.end_streams(None)

    def tick(self) -> None:
        """Call every `TICK_S`."""
        for part in (self.tokens, self.budgets, self.leases, self.approvals, self.proofs, self.pairing):
            part.tick()

    def close(self) -> None:
        """Waits for the last write."""
        self.tokens.tick(closing=True)
        self.budgets.tick(closing=True)
        self.store.close()

    def _token_changed(self, change: TokenChange) -> None:
        if change.kind != "issued":
            caller_id = change.token.caller
            detail = f"The token was {change.kind} while this call waited. Nothing was done."
            self.approvals.withdraw(caller_id, f"token.{change.kind}", detail)
            self.leases.release(caller_id)
            self.proofs.forget(caller_id)
