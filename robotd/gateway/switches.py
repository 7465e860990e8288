"""The stop button and the operator's switches."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from firmware_limits.latch import Cause, State
from robotd.common.errors import not_at_rest
from robotd.dispatch import arrival, rest
from robotd.dispatch.ports import LEAVING, NO_CONTROL, Rejected, Request, Stopped
from robotd.envelope.messages import Disable, Enable, Pose, Reset, Result, SetPose, Snapshot
from robotd.gateway.link import Link
from robotd.gateway.saver import Saver

STOP_ANSWER_S = 1.0
# Control takes up to 2 s to enable and 4 s to lower and release the arms.
_ANSWER_S = 7.0
_SAVE_S = 2.0
# A stop's reply waits this long for the disk, so that its cause outlives a power cut straight after.
_SAVE_STOP_S = 0.1
_OVERRUN = Cause(
    "gateway.frozen",
    "More callers connected than the gateway could hear, so a stop could have been missed. "
    "End the programs that crowd it, then reset.",
)


class Switches:
    """What a route may do other than call a skill. None of it starts a motion."""

    def __init__(
        self,
        link: Link,
        saver: Saver,
        servos: Sequence[str],
        stop_others: Callable[[], dict[str, asyncio.Future[bool]]] = dict,
    ) -> None:
        self._servos = tuple(servos)
        self._stop_others = stop_others
        self._link = link
        self._saver = saver
        self._closed = False

    def close(self) -> None:
        self._closed = True

    def overrun(self) -> None:
        """A caller had to be turned away unheard, and it may have wanted a stop."""
        self._link.stop(_OVERRUN.code, _OVERRUN.detail)

    def snapshot(self) -> Snapshot | None:
        return self._link.fresh()

    def saving_failure(self) -> str | None:
        return self._saver.failure

    def estop(self, detail: str) -> Awaitable[Stopped]:
        """The stop is sent before this returns; only the answer is awaited."""
        answer = self._link.stop("estop", detail)
        drivers = self._stop_others()
        self._saver.stop_requested(Cause("estop", detail))
        return self._confirm_stop(answer, drivers)

    async def reset(self) -> State:
        return (await self._ask(Reset(self._link.next_id(), self._unstopped().epoch))).state

    async def enable(self) -> State:
        # An operator who hangs up must not leave the disk saying `disabled` while control enables.
        task = asyncio.create_task(self._enable(self._unstopped()))
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    async def disable(self, release: bool) -> Stopped:
        """It always disables. A release that a stop has overtaken is then refused."""
        epoch = self._present().epoch
        overtaken = release and self.overtaken()
        state = (await self._ask(Disable(self._link.next_id(), release and not overtaken, epoch))).state
        if overtaken:
            raise arrival.overtaken()
        servos = await self._unconfirmed(STOP_ANSWER_S)
        return Stopped(state, not_at_rest(servos) if servos else None, servos)

    async def set_pose(self, x: float, y: float, heading: float) -> Pose:
        self._present()
        return (await self._ask(SetPose(self._link.next_id(), x, y, heading))).pose

    async def _confirm_stop(
        self, answer: asyncio.Future[Result], drivers: dict[str, asyncio.Future[bool]]
    ) -> Stopped:
        loop = asyncio.get_running_loop()
        give_up_s = loop.time() + STOP_ANSWER_S
        await asyncio.wait([answer], timeout=STOP_ANSWER_S)
        snapshot = self._link.fresh()
        stopped = snapshot is not None and snapshot.state == "stopped"
        confirmed = answer.done() and (stopped or answer.result().outcome == "reached")
        if confirmed and stopped:
            self._saver.stop_confirmed()
        saved = asyncio.create_task(self._saver.flush(_SAVE_STOP_S))
        servos = await self._unconfirmed(give_up_s - loop.time()) if confirmed else self._servos
        await saved
        if confirmed and drivers:
            # They share control's second, after which a console takes silence for a failed stop.
            await asyncio.wait(drivers.values(), timeout=max(0.0, give_up_s - loop.time()))
        late = tuple(name for name, stop in drivers.items() if not (stop.done() and stop.result()))
        if not servos:
            return Stopped("stopped", unconfirmed_drivers=late)
        why = "" if confirmed else "Control did not confirm the stop, so it falls to the guardian. "
        return Stopped("stopped", why + not_at_rest(servos), servos, late)

    async def _unconfirmed(self, timeout_s: float) -> tuple[str, ...]:
        await self._link.until(rest.judged, timeout_s)
        snapshot = self._link.fresh()
        return self._servos if snapshot is None else rest.unconfirmed(snapshot)

    async def _enable(self, seen: Snapshot) -> State:
        with self._saver.enabling():
            if seen.state == "disabled" and not await self._saver.flush(_SAVE_S):
                why = self._saver.failure or "the disk is not answering"
                raise Rejected(
                    409,
                    "state.unsaved",
                    f"The state folder cannot be written ({why}), so a crash could go unnoticed. "
                    "The robot stays disabled. Free some space or mend the disk, then enable again.",
                )
            self._unstopped()
            return (await self._ask(Enable(self._link.next_id(), seen.epoch))).state

    def overtaken(self) -> bool:
        """Whether the robot has been stopped or disabled since the request in hand arrived."""
        return arrival.arrived_s() <= self._link.stopped_s

    def _unstopped(self) -> Snapshot:
        """The present, for a request that gives authority. Raises Refusal if a stop came after it."""
        snapshot = self._present()
        if self.overtaken():
            raise arrival.overtaken()
        return snapshot

    def _present(self) -> Snapshot:
        if self._closed:
            raise Rejected(409, LEAVING.code, LEAVING.detail)
        snapshot = self._link.fresh()
        if snapshot is None:
            raise Rejected(409, NO_CONTROL.code, NO_CONTROL.detail)
        return snapshot

    async def _ask(self, intent: Request) -> Snapshot:
        answer = self._link.request(intent)
        await asyncio.wait([answer], timeout=_ANSWER_S)
        snapshot = self._link.latest
        if not answer.done() or snapshot is None:
            raise Rejected(409, NO_CONTROL.code, NO_CONTROL.detail)
        result = answer.result()
        if result.outcome != "reached":
            raise Rejected(409, result.code or "control.refused", result.detail)
        await self._saver.flush(_SAVE_S)
        return snapshot
