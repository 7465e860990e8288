"""The gateway's side of installed policies: their processes, their tokens, and what became of each run."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from robotd.authority.budgets import LOCAL, MOTION, Cost
from robotd.authority.identity import Caller
from robotd.authority.records import Issued
from robotd.authority.service import Authority
from robotd.common.errors import Refusal, SetupError
from robotd.common.network import Network
from robotd.common.recent import Recent
from robotd.common.worker import WorkerProcess
from robotd.config.model import Config
from robotd.dispatch.rates import DELEGATIONS, Allowances
from robotd.envelope.grant import Budget, Grant
from robotd.features.learning.policies import folder, supervisor
from robotd.features.learning.policies.folder import Policy
from robotd.features.learning.policies.manifest import Manifest
from robotd.features.learning.policies.messages import Connect, Load, Propose, Proposed
from robotd.features.learning.policies.supervisor import Progress, Verdict
from robotd.features.learning.settings import settings_of

MOST_PROCESSES = 3  # a choice: each holds a model
SESSION_IDLE_S, SESSION_S = 30.0, 3600.0
_REMEMBERED = 256
_QUESTION = "policy succeeded"  # no skill can have this name, so a yes to it allows nothing


@dataclass
class Run:
    policy: str
    progress: Progress = field(default_factory=Progress)
    loading: bool = True
    verdict: Verdict | None = None


@dataclass
class _Session:
    """A policy that a caller steps through. It keeps its memory and its chunk between calls."""

    purpose: object
    child: WorkerProcess
    stack: AsyncExitStack
    steps: int = 0
    timer: asyncio.TimerHandle | None = None


class PolicyHost:
    def __init__(self, config: Config, authority: Authority) -> None:
        self.settings = settings_of(config)
        self.folder = self.settings.policies_folder(config.state_dir)
        self.runs: Recent[str, Run] = Recent(_REMEMBERED)  # each caller's latest
        self._config, self._authority = config, authority
        self._lendings = Allowances(*DELEGATIONS)
        self._sessions: dict[str, _Session] = {}
        self._stepping: set[str] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self._processes = 0

    async def find(self, name: str) -> Policy:
        """Raises Refusal."""
        return await asyncio.to_thread(folder.find, self.folder, name)

    def require_free(self, caller: Caller, manifest: Manifest) -> None:
        """A policy has an agent's rank, whoever starts it, and so displaces nobody. Raises Refusal."""
        for limb in supervisor.limbs(manifest):
            self._authority.leases.check(Caller("policy", caller.grant), limb)

    def pace(self, caller: Caller) -> None:
        """Counts a start. Raises Rejected if they come too fast."""
        if not caller.operator:
            self._lendings.spend(self._authority.tokens.family(caller))

    async def ask_operator(self, caller: Caller, name: str, question: str) -> bool | None:
        """It waits among the approvals, which only the operator can answer. Raises Refusal."""
        try:
            await self._authority.approvals.ask(caller, _QUESTION, {"policy": name, "question": question})
        except Refusal as refusal:
            if not refusal.code.startswith("approval."):
                raise
            return False if refusal.code == "approval.refused" else None
        return True

    @asynccontextmanager
    async def process(self, name: str, manifest: Manifest) -> AsyncIterator[WorkerProcess]:
        """Raises Refusal."""
        if self._processes >= MOST_PROCESSES:
            raise Refusal(
                "policy.busy", f"{MOST_PROCESSES} policies are loaded already. Wait for one to end."
            )
        config, settings = self._config, self.settings
        self._processes += 1
        try:
            confinement = "wanted" if settings.allow_unconfined else "required"
            url, pin = await asyncio.to_thread(self._address)
            network: Network = "tls" if config.tls else "http"  # the daemon's own address, as its owner chose
            load = Load(
                str(self.folder / name), manifest, url, pin, config.secrets, confinement, "cpu", network
            )
            python = settings.lerobot_python if manifest.kind == "lerobot" else None
            async with supervisor.loaded(load, python, settings.load_timeout_s) as child:
                yield child
        finally:
            self._processes -= 1

    @asynccontextmanager
    async def token(self, caller: Caller, grant: Grant, ttl_s: float) -> AsyncIterator[Issued]:
        """Handed on from the caller's own, so that it spends the caller's budget. Raises Refusal."""
        tokens, budgets = self._authority.tokens, self._authority.budgets
        async with AsyncExitStack() as stack:
            # The local caller has no token to hand on from, so its account is kept here.
            local = caller.id == LOCAL
            if local and grant.allows("apply_action"):
                left_s, budget = budgets.check(caller, MOTION), caller.grant.budget or Budget()
                most = budget.max_commands and budget.max_commands - budgets.spent(LOCAL).commands
                grant = replace(grant, budget=Budget(left_s, most))
                stack.callback((await budgets.charge(caller, Cost(timed=True))).close)
            by = Caller(LOCAL, caller.grant, operator=True) if local else caller
            issued = await tokens.issue(by, grant.name[:64], grant, ttl_s)
            try:
                yield issued
            finally:
                spent = budgets.spent(issued.id).commands
                tokens.take_back(issued.id)
                if local:
                    with suppress(Refusal):
                        budgets.reserve(caller, Cost(commands=spent)).close()

    async def propose(
        self,
        caller: Caller,
        name: str,
        purpose: object,
        prepare: Callable[[Policy], Awaitable[tuple[dict[str, float], str]]],
        applied: Mapping[str, float],
        reset: bool,
    ) -> tuple[dict[str, float], int]:
        """The next action, and its number. A new `purpose` begins afresh. Raises Refusal."""
        if caller.id in self._stepping:
            raise Refusal("policy.busy", "Your last policy_action has not been answered. Wait for it.")
        self._stepping.add(caller.id)
        try:
            session = self._sessions.get(caller.id)
            if session is None or reset or session.purpose != purpose:
                await self._close(caller.id)
                session = self._sessions[caller.id] = await self._open(caller, name, purpose, prepare)
            if session.timer:
                session.timer.cancel()
            session.child.send(Propose(dict(applied)))
            answer: Proposed = await session.child.receive(Proposed, self.settings.step_timeout_s)
            if not all(map(math.isfinite, answer.action.values())):
                raise Refusal("policy.output", "The policy proposed something that is not a number.")
            session.timer = asyncio.get_running_loop().call_later(SESSION_IDLE_S, self._lapse, caller.id)
            session.steps += 1
            return answer.action, session.steps
        except BaseException:
            await self._close(caller.id)
            raise
        finally:
            self._stepping.remove(caller.id)

    async def _open(
        self,
        caller: Caller,
        name: str,
        purpose: object,
        prepare: Callable[[Policy], Awaitable[tuple[dict[str, float], str]]],
    ) -> _Session:
        policy = await self.find(name)
        manifest = policy.manifest
        grant = supervisor.narrowed(caller.grant, manifest, name, moving=False)
        given, task = await prepare(policy)
        self.pace(caller)
        async with AsyncExitStack() as stack:
            child = await stack.enter_async_context(self.process(name, manifest))
            issued = await stack.enter_async_context(self.token(caller, grant, SESSION_S))
            child.send(Connect(issued.token, given, task))
            return _Session(purpose, child, stack.pop_all())

    def _lapse(self, owner: str) -> None:
        task = asyncio.create_task(self._sessions.pop(owner).stack.aclose())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def _close(self, owner: str) -> None:
        if session := self._sessions.pop(owner, None):
            if session.timer:
                session.timer.cancel()
            await session.stack.aclose()

    def _address(self) -> tuple[str, str | None]:
        config = self._config
        if config.tls is None:
            return config.own_url, None
        from robotd.common.tls import certificate_fingerprint

        try:
            return config.own_url, certificate_fingerprint(Path(config.tls[0]))
        except SetupError as error:
            raise Refusal("policy.invalid", str(error)) from None


class PolicyReader:
    """All that a reading may do with policies. One that is stepped has a token that moves nothing."""

    def __init__(self, host: PolicyHost) -> None:
        self.folder, self.runs, self.propose = host.folder, host.runs, host.propose
