"""Every driver of a gateway, and the stops that reach them all."""

import asyncio
from collections.abc import Callable
from functools import partial

from firmware_limits.latch import Cause
from robotd.common.listeners import isolated
from robotd.config.model import Config
from robotd.dispatch.ports import NO_CONTROL, Ended
from robotd.driver import Why
from robotd.envelope.messages import Snapshot
from robotd.features.drivers.device import SILENCE_S, Device
from robotd.features.drivers.events import DriverChanged
from robotd.features.drivers.status import DriverStatus
from robotd.features.drivers.tables import drivers_of

_TICK_S = 0.1
_STOPPED = Cause("estop", "The robot was stopped. The operator must reset it, then enable it.")


class DriverHost:
    """`hold` brakes a limb for a driver."""

    def __init__(
        self,
        config: Config,
        fresh: Callable[[], Snapshot | None],
        record: Callable[[DriverChanged], None],
        hold: Callable[[str, str], None],
        pinging: bool = True,
    ) -> None:
        private, silence_s = [*config.secrets, *config.buses.values()], SILENCE_S if pinging else None
        self.devices = {
            it.name: Device(it, config.state_dir, private, record, silence_s, hold, config.port)
            for it in drivers_of(config)
        }
        self._fresh, self._record = fresh, record
        self._seen: Snapshot | None = None
        self._halts, self._why = 0, _STOPPED
        self._latched = False  # a stop was asked for, and control has not shown it yet
        self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick)

    def status(self) -> dict[str, DriverStatus]:
        return {name: device.status() for name, device in self.devices.items()}

    def estop(self) -> dict[str, asyncio.Future[bool]]:
        """For the button itself, which does not wait for control."""
        self._latched = True
        return self._stop_all("estop", _STOPPED)

    def observe(self, snapshot: Snapshot) -> None:
        before, self._seen = self._seen, snapshot
        changed = before is None or (before.pid, before.state) != (snapshot.pid, snapshot.state)
        # Each /estop starts an epoch even while stopped, and anyone can send those without limit.
        changed |= before is not None and before.state == "enabled" and before.epoch != snapshot.epoch
        self._latched &= snapshot.state != "stopped"
        for device in self.devices.values():
            device.resting_why = "estop" if snapshot.state == "stopped" else "start"
        if changed and snapshot.state == "stopped":
            for name, confirmed in self._stop_all("estop", snapshot.cause or _STOPPED).items():
                confirmed.add_done_callback(partial(self._stopped, name))
        elif changed and before and before.state == "enabled":
            self._stop_all("disabled", Cause("state.disabled", "The robot was disabled."))

    def actors(self) -> set[str]:
        return {device.last_actor for device in self.devices.values() if device.last_actor}

    def halt(self, owner: str) -> list[asyncio.Future[bool]]:
        """A caller's motions were ended: stop what it is doing, or may have left going."""
        return [_stop(it, "cancelled") for it in self.devices.values() if it.last_actor == owner]

    def holder(self, limb: str) -> str | None:
        return next((name for name, device in self.devices.items() if device.holds(limb)), None)

    def watch(self) -> Callable[[], None]:
        """What it returns raises Refusal once there has been a stop since now."""
        halts = self._halts

        def check() -> None:
            if self._latched or self._halts != halts:
                raise Ended(self._why.code, self._why.detail)

        return check

    async def close(self, timeout_s: float) -> None:
        self._timer.cancel()
        for closing in [asyncio.create_task(device.close(timeout_s)) for device in self.devices.values()]:
            with isolated("Closing a driver"):
                await closing

    def _stop_all(self, why: Why, cause: Cause) -> dict[str, asyncio.Future[bool]]:
        self._halts, self._why = self._halts + 1, cause
        return {name: _stop(device, why) for name, device in self.devices.items()}

    def _stopped(self, name: str, confirmed: asyncio.Future[bool]) -> None:
        self._record(DriverChanged("stopped" if confirmed.result() else "unconfirmed", name, "estop"))

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick)
        if self._fresh() is None and self._seen and self._seen.state == "enabled":
            self._seen = None
            self._stop_all("estop", NO_CONTROL)
        for device in self.devices.values():
            device.ping()


def _stop(device: Device, why: Why) -> asyncio.Future[bool]:
    """A stop that fails is unconfirmed, and the other drivers still get theirs."""
    with isolated(f"Stopping the driver {device.name}"):
        return device.stop(why)
    failed: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
    failed.set_result(False)
    return failed
