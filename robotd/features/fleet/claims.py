"""A robot's claims: taking them, holding each drive to them, and keeping the floor that it stands on.

Every time here is on the robot's monotonic clock, which is control's too. A claim is counted from before
it was sent, and the arbiter is asked for `STAY_S` more, so the robot's view of its end is the earlier.
"""

import asyncio
import logging
import math
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from firmware_limits.latch import Cause
from robotd.authority.identity import Caller
from robotd.authority.keys import robot_key
from robotd.common.errors import Refusal, SetupError
from robotd.config.model import Config
from robotd.dispatch.ports import Rejected
from robotd.envelope.messages import DriveTo, DriveVelocity, Pose, Result, Snapshot, Start
from robotd.features.fleet import protocol as p
from robotd.features.fleet.client import ArbiterClient, secret_of
from robotd.features.fleet.footprint import Cells, Footprint, bounds_in_words, too_large
from robotd.features.fleet.settings import FleetSettings

# A robot that halts may stand anywhere in its claim, perhaps unable to say so. This is longer than the
# arbiter's horizon, so nobody can have booked the cells for just after.
STAY_S = 300.0
LONGEST_S = p.MAX_DURATION_S - STAY_S
MAX_LIVE, MAX_LIVE_PER_CALLER = 16, 8  # within the arbiter's cap, with room for those being given back
_MOST_WAITING = 8
_RENEW_S, _RETRY_S, _BRAKING_S = 30.0, 1.0, 3.0
_AT_REST = DriveVelocity(0.0, 0.0, 0.0)

_RELEASED = Cause("claim.released", "A claim on its way was given up, so the base was braked.")
_LOST = Cause("claim.lost", "The arbiter no longer has a claim on its way, so the base was braked.")
_LEFT = Cause("claim.left", "The robot is outside the cells that were checked, so the base was braked.")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Held:
    id: str
    owner: str
    cells: Cells
    ends_s: float
    parked: bool = False


@dataclass(frozen=True, eq=False)
class _Drive:
    start: Start
    cells: Cells
    answer: asyncio.Future[Result]


class Claims:
    """The robot is one claimant. Any caller may drive on a claim; only its taker or the operator ends it."""

    def __init__(
        self,
        config: Config,
        client: ArbiterClient,
        secret: str,
        brake: Callable[[str, int, Cause], None],
        clock: Callable[[], float],
    ) -> None:
        self.footprint, self.clock = Footprint(config), clock
        self.live: dict[str, Held] = {}
        self.problem: str | None = "It has not been claimed yet."  # with the floor under the robot
        self.name = config.table("fleet", FleetSettings).name
        self._client, self._secret, self._brake = client, secret, brake
        self._drives: list[_Drive] = []
        self._now: Snapshot | None = None
        self._last_known: Pose | None = None
        self._standing: Held | None = None
        self._unanswered: str | None = None  # a claim that the arbiter may have granted
        self._untidy, self._tidied_s = True, -math.inf
        self._tidying: asyncio.Task[None] | None = None
        self._lock, self._waiting = asyncio.Lock(), 0

    async def close(self) -> None:
        """Nothing is released, since the robot is still there."""
        self._tidied_s = math.inf
        if self._tidying:
            self._tidying.cancel()
        await self._client.close()

    async def claim(self, caller: Caller, cells: Cells, duration_s: float) -> Held | p.Claimed:
        """The claim, or the arbiter's refusal. Raises Refusal."""
        async with self._turn():
            own = sum(it.owner == caller.id for it in self.live.values())
            if own >= MAX_LIVE_PER_CALLER or len(self.live) >= MAX_LIVE:
                detail = (
                    f"A caller may hold {MAX_LIVE_PER_CALLER} claims, and a robot {MAX_LIVE}. Release one."
                )
                raise Refusal("claim.too_many", detail)
            held = Held(_new_id(), caller.id, cells, self.clock() + duration_s)
            answer = await self._ask(held, duration_s + STAY_S)
            if not answer.granted:
                return answer
            self.live[held.id] = held
            return held

    async def release(self, caller: Caller, id: str) -> bool:
        """Ends it at once. False if the arbiter has yet to hear. Raises Refusal."""
        held = self.live.get(id)
        if held is None or not (caller.operator or held.owner == caller.id):
            raise Refusal("claim.unknown", "You hold no claim with that id. It may have ended already.")
        if braking := self._end(id, _RELEASED):
            await asyncio.wait(braking, timeout=_BRAKING_S)
        with suppress(Rejected):
            async with self._turn():
                return await self._tidy()
        return False

    async def check(self, cells: Cells, duration_s: float) -> p.Checked:
        """As `claim` would find it. Raises Refusal."""
        asked = p.CheckParams(secret=self._secret, cells=tuple(cells), duration_s=duration_s + STAY_S)
        async with self._turn():
            return await self._client.call(p.CHECK, asked, p.Checked)

    def clear(self, motion: DriveTo | DriveVelocity, now: Snapshot) -> tuple[float, Cells]:
        """When control must begin to brake, and the cells that it may cover. Raises Refusal."""
        if not now.pose.known:
            detail = "This drive needs a claim, and so a known pose. The operator must set it: `robotd pose`."
            raise Refusal("pose.unknown", detail)
        cells = self._swept(motion, now)
        if missing := cells.difference(*(it.cells for it in self.live.values())):
            raise Refusal(
                "claim.missing",
                "This drive needs a claim on all the floor that the robot could cover, and lacks cells "
                f"within {bounds_in_words(missing)}. Nothing moved. Call claim_floor first.",
            )
        if (brake_s := self._brake_s(cells)) <= self.clock():
            raise Refusal("claim.lapsed", "The claim ends too soon to drive on. Nothing moved. Claim again.")
        return brake_s, cells

    def follow(self, start: Start, cells: Cells, answer: asyncio.Future[Result]) -> None:
        """A drive that was cleared is on its way to control."""
        drive = _Drive(start, cells, answer)
        self._drives.append(drive)
        answer.add_done_callback(lambda _: self._answered(drive))

    def observe(self, now: Snapshot) -> None:
        self._now, time_s = now, self.clock()
        if now.pose.known:
            self._last_known = now.pose
        for held in [it for it in self.live.values() if it.ends_s <= time_s]:
            self._end(held.id, _RELEASED)
        halted_s = time_s - self.footprint.halt_s
        self._drives = [it for it in self._drives if not it.answer.done() or it.start.deadline_s > halted_s]
        if self._drives and now.pose.known and self._strayed(now.pose):
            for drive in self._drives:
                self._brake(drive.start.owner, drive.start.id, _LEFT)
        idle = self._tidying is None or self._tidying.done()
        if idle and time_s - self._tidied_s >= _RETRY_S:
            self._tidied_s = time_s
            self._tidying = asyncio.create_task(self._tidy_if_due())

    def _strayed(self, pose: Pose) -> bool:
        try:
            return bool(self.footprint.body(pose).difference(*(it.cells for it in self._drives)))
        except Refusal:
            return True

    def _swept(self, motion: DriveTo | DriveVelocity, now: Snapshot) -> Cells:
        still = not (self._drives or _moving(now))
        return self.footprint.motion(motion, now, 0.0 if still else max(0.0, self.clock() - now.time_s))

    def _brake_s(self, cells: Cells) -> float:
        """Each cell lasts as long as its longest claim."""
        for held in sorted(self.live.values(), key=lambda it: -it.ends_s):
            cells -= held.cells
            if not cells:
                return held.ends_s - self.footprint.halt_s
        return -math.inf

    def _answered(self, drive: _Drive) -> None:
        """A streamed command is answered as it begins, and takes the place of all before it."""
        if drive in self._drives:
            index = self._drives.index(drive)
            del self._drives[slice(index) if drive.answer.result().outcome == "accepted" else index]

    def _end(self, id: str, cause: Cause) -> list[asyncio.Future[Result]]:
        """Brake whatever relied on it, and give those drives' results."""
        del self.live[id]
        self._untidy = True
        relying = [it for it in self._drives if self._brake_s(it.cells) < it.start.deadline_s]
        for drive in relying:
            self._brake(drive.start.owner, drive.start.id, cause)
        return [drive.answer for drive in relying]

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """One exchange at a time, or tidying could release a claim whose answer is on its way."""
        if self._waiting >= _MOST_WAITING:
            detail = f"{_MOST_WAITING} calls are waiting for the arbiter. Send them more slowly."
            raise Rejected(429, "rate.claims", detail, retry_after_s=1.0)
        self._waiting += 1
        try:
            async with self._lock:
                yield
        finally:
            self._waiting -= 1

    async def _ask(self, held: Held, duration_s: float) -> p.Claimed:
        # Or an arbiter that hears but answers late would fill the robot's cap with claims that nobody uses.
        if self._unanswered:
            await self._give_back(self._unanswered)
        asked = p.ClaimParams(
            secret=self._secret,
            id=held.id,
            name=self.name,
            cells=tuple(held.cells),
            duration_s=duration_s,
            parked=held.parked,
        )
        try:
            return await self._client.call(p.CLAIM, asked, p.Claimed)
        except BaseException:
            self._untidy, self._unanswered = True, held.id
            raise

    def _occupied(self) -> Cells:
        """What must stay the robot's, whichever claims are given back. Raises Refusal."""
        now = self._now
        if now is None or self._last_known is None:
            raise Refusal("pose.unknown", "The robot does not know where it stands.")
        ahead = frozenset().union(*(it.cells for it in self._drives))
        if now.pose.known and _moving(now):
            ahead |= self._swept(_AT_REST, now)
        cells = self.footprint.standing(self._last_known)
        cells |= ahead.difference(*(it.cells for it in self.live.values()))
        if len(cells) > p.MAX_CELLS:
            raise too_large()
        return cells

    def _stands_on(self, cells: Cells) -> bool:
        held = self._standing
        if held is None or held.ends_s - self.clock() < p.MAX_DURATION_S - _RENEW_S:
            return False
        return (held.cells, held.parked) == (cells, self._parked())

    def _parked(self) -> bool:
        return not (self.live or (self._now and _moving(self._now)))

    async def _tidy_if_due(self) -> None:
        with suppress(Refusal):
            if not self._untidy and self._stands_on(self._occupied()):
                return
        async with self._lock:
            await self._tidy()

    async def _tidy(self) -> bool:
        """Claim the floor under the robot, and only then give back all else that is not live."""
        self._untidy, keep, problem = False, set(self.live), None
        known = bool(self._now and self._now.pose.known)
        try:
            cells = self._occupied()
            if not self._stands_on(cells):
                problem = await self._stand(cells)
            own = (await self._client.call(p.CHECK, p.CheckParams(secret=self._secret), p.Checked)).claims
            for id in self.live.keys() - own:
                self._end(id, _LOST)
            if self._standing and self._standing.id not in own:
                self._standing, problem = None, "The arbiter has lost it."
            # With no pose, the robot may be anywhere in what it held.
            for id in set(own) - keep - {self._standing and self._standing.id} if known else ():
                await self._give_back(id)
        except Refusal as refusal:
            self._untidy = True
            self._report(refusal.detail)
            return False
        except asyncio.CancelledError:
            self._untidy = True
            raise
        self._report(problem)
        return known

    async def _stand(self, cells: Cells) -> str | None:
        """A robot that was put down beside another takes what is left. Gives the problem, if there is one."""
        before = self._standing
        held = Held(_new_id(), "", cells, self.clock() + p.MAX_DURATION_S, self._parked())
        answer, problem = await self._ask(held, p.MAX_DURATION_S), None
        if answer.conflicts:
            problem = f'"{answer.conflicts[0].name}" holds part of it. Move one of the two away.'
            held = replace(held, cells=cells.difference(answer.taken))
            if not held.cells or self._stands_on(held.cells):
                return problem
            answer = await self._ask(held, p.MAX_DURATION_S)
        if not answer.granted:
            raise Refusal("claim.too_many", "The arbiter refused it, and is asked again every second.")
        self._standing = held
        if before and before.cells <= held.cells:
            await self._give_back(before.id)
        return problem

    async def _give_back(self, id: str) -> None:
        await self._client.call(p.RELEASE, p.ReleaseParams(secret=self._secret, id=id), p.Released)
        if id == self._unanswered:
            self._unanswered = None

    def _report(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            _log.warning("The floor under the robot may not be claimed. %s", problem)
        self.problem = problem


def open_claims(
    config: Config, brake: Callable[[str, int, Cause], None], clock: Callable[[], float]
) -> Claims | None:
    """None, with the cause logged, if they cannot be had. Whatever needs a claim is then refused."""
    settings = config.table("fleet", FleetSettings)
    try:
        secret = secret_of(robot_key(Path(config.state_dir)), settings)
        return Claims(config, ArbiterClient(settings), secret, brake, clock)
    except SetupError as error:
        _log.error("%s Then restart robotd. Until then it has no arbiter.", error)
        return None


def _new_id() -> str:
    """Never only digits, which the command line would send as a number."""
    return f"c{secrets.token_hex(8)}"


def _moving(now: Snapshot) -> bool:
    return "base" in now.busy or bool(now.base and now.base.moving)
