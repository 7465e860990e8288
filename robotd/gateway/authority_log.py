"""Keeps the authority in step with the robot, and writes each change of authority into the trail."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from firmware_limits.latch import State
from robotd.authority.approvals import ApprovalChange
from robotd.authority.budgets import LOCAL
from robotd.authority.clock import Clocks
from robotd.authority.identity import OPERATOR, operator_token
from robotd.authority.keys import robot_key
from robotd.authority.leases import LeaseChange
from robotd.authority.records import TokenChange
from robotd.authority.service import TICK_S, Authority
from robotd.common.errors import SetupError
from robotd.config.model import Config
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Snapshot
from robotd.envelope.ready import READY_GRANTS, ready_grant
from robotd.trail import events as ev
from robotd.trail.recorder import Recorder
from robotd.trail.store import last_key
from robotd.trail.writer import Trail

_log = logging.getLogger(__name__)


class AuthorityLog:
    """A state folder that cannot be used is logged, and leaves a robot that stops but does not move."""

    def __init__(
        self, config: Config, canonical: Callable[[Grant], Grant], clocks: Clocks | None = None
    ) -> None:
        clocks, self._canonical = clocks or Clocks(), canonical
        state_dir = Path(config.state_dir)
        token = key = None
        try:
            token = operator_token(state_dir)
        except SetupError as error:
            _log.error("%s Until then nobody can enable the robot.", error)
        try:
            key = robot_key(state_dir, last_key(state_dir / "trail"))
        except SetupError as error:
            _log.error("%s Then restart robotd. Until then nothing moves, and no issued token works.", error)
        # Read now, so that no request makes the event loop wait for the disk.
        for name in READY_GRANTS:
            ready_grant(name)
        ceiling = self._canonical(config.grant)
        local = config.local_grant and self._canonical(config.local_grant)
        self.authority = authority = Authority(
            state_dir, key or Ed25519PrivateKey.generate(), token, ceiling, local, self._canonical, clocks
        )
        if authority.store.warning:
            _log.error("%s", authority.store.warning)
        self.trail = Trail(
            state_dir / "trail",
            key,
            config.description,
            ceiling,
            secrets=[token or ""],
            cap_bytes=config.trail_cap_mib << 20,
            clock=lambda: (clocks.wall(), clocks.monotonic()),
            descent=authority.tokens.descent,
        )
        self.recorder = Recorder(self.trail)
        self._renews = local is not None and local.budget is not None
        self._state: State | None = None
        authority.tokens.listeners.add(self._token_changed)
        authority.leases.listeners.add(self._lease_changed)
        authority.approvals.listeners.add(self._approval_changed)
        authority.rotations.add(self._rotated)
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick)

    def reload(self, config: Config) -> None:
        ceiling = self._canonical(config.grant)
        local = config.local_grant and self._canonical(config.local_grant)
        self.authority.reload(ceiling, local)
        self.trail.reloaded(ceiling, local)
        self._renews = local is not None and local.budget is not None

    def observe(self, snapshot: Snapshot) -> None:
        try:
            self.recorder.observe(snapshot)
        finally:
            self._follow_state(snapshot)

    def _follow_state(self, snapshot: Snapshot) -> None:
        before, self._state = self._state, snapshot.state
        if before in (None, snapshot.state):
            return
        if snapshot.state == "enabled":
            self.authority.budgets.renew_local()
            if self._renews:
                self.trail.append(ev.BudgetChanged("renewed", LOCAL))
        elif snapshot.state == "stopped" or before == "enabled":
            detail = f"The robot was {snapshot.state} while this call waited. Nothing was done."
            self.authority.halted(f"state.{snapshot.state}", detail)

    def close(self) -> None:
        """Blocks until the last writes are made, or given up."""
        self._timer.cancel()
        self.recorder.close()
        self.authority.close()

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick)
        self.authority.tick()

    def _token_changed(self, change: TokenChange) -> None:
        token, by = change.token, change.by or ""
        if change.kind != "issued":
            self.trail.append(ev.TokenChanged(change.kind, token.caller, by))
            return
        parent = by if token.parent else None
        expires_at = round(token.issued_at + token.expires_in_s, 3)
        # What it carries, and not what it gets today: the owner may widen the ceiling while it lasts.
        carried = None if token.console else grant_from_capsule(token.grant, token.grant_name)
        self.trail.append(
            ev.TokenChanged("issued", token.caller, by, token.subject, parent, expires_at=expires_at), carried
        )

    def _rotated(self, token: str) -> None:
        self.trail.scrubber.secrets.add(token)
        self.trail.append(ev.TokenChanged("rotated", OPERATOR, OPERATOR))

    def _lease_changed(self, change: LeaseChange) -> None:
        """A motion's own hold on its limb is already in its decision and outcome."""
        if change.kind == "lapsed":
            self.trail.append(ev.LeaseChanged("expired", change.limb, change.holder))
        elif change.explicit or change.kind == "displaced":
            self.trail.append(ev.LeaseChanged(change.kind, change.limb, change.holder, change.by or ""))

    def _approval_changed(self, change: ApprovalChange) -> None:
        it = change.question
        self.trail.append(
            ev.ApprovalChanged(
                "expired" if change.kind == "timeout" else change.kind,
                it.id,
                it.caller,
                it.skill,
                it.arguments,
            )
        )
