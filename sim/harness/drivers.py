"""Drivers in their real processes, behind the real dispatch, authority and trail, on a lockstep robot."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from robotd.features.drivers.feature import DriversFeature
from sim.errors import SimError
from sim.harness.files import Capsule, capsule
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualGateway

UNRULY = Path(__file__).with_name("unruly")


def granting(drivers: dict[str, dict[str, Any]], base: Capsule | None = None, **budget: float) -> Capsule:
    """A grant, by default for every skill and limb, that names these drivers with these limits."""
    grant = base or capsule()
    grant = grant | {"actuation": grant["actuation"] | {"drivers": json.loads(json.dumps(drivers))}}
    return grant | {"budget": budget} if budget else grant


async def until(what: str, probe: Callable[[], object], timeout_s: float = 30.0) -> None:
    """In real time, whatever the loop's clock says."""
    give_up_s = time.monotonic() + timeout_s
    while not probe():
        if time.monotonic() > give_up_s:
            raise SimError(f"Waited {timeout_s:g} s for {what}.")
        await asyncio.sleep(0.002)


@asynccontextmanager
async def driving(
    folder: Path, tables: str, ceiling: Capsule, robot: str = "so101", **world: Any
) -> AsyncIterator[VirtualGateway]:
    """An enabled robot whose config has these `[drivers.NAME]` tables, once each has opened or failed.

    Give paths in full. Under `asyncio.run`, deadlines are real; under `virtual.run`, 20 times as long.
    """
    lockstep = Lockstep(robot, ceiling=ceiling, extra=tables, **world)
    async with VirtualGateway(lockstep, folder / "state") as gateway:
        host = gateway.catalog.feature(DriversFeature).host
        status = host.status if host else dict
        await until("the drivers", lambda: all(it.state != "starting" for it in status().values()))
        yield gateway


def stops_of(state_dir: Path, driver: str = "unruly") -> list[str]:
    """Why the unruly driver was told to stop, each time, by its own record."""
    path = state_dir / "drivers" / driver / "stops"
    return path.read_text().split() if path.exists() else []
