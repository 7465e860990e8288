"""A call that the mover has admitted, with all that must end when it does."""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass, field

from firmware_limits.latch import Cause
from robotd.body.load import Size
from robotd.dispatch import arrival
from robotd.dispatch.ledger import Call
from robotd.dispatch.replies import Report
from robotd.envelope.messages import Result


@dataclass(eq=False)
class Activity:
    """One call of an actuating skill. It belongs to the epoch in which it was admitted.

    A task's step has the task's place in the order of arrival, and ends with it.
    """

    call: Call
    order: int
    epoch: int
    begun: asyncio.Future[Report]
    ended: Cause | None = None
    motions: set[int] = field(default_factory=set)
    limbs: set[str] = field(default_factory=set)
    task: "Activity | None" = None
    occupied: ExitStack | None = None  # a task's leases, once it has begun
    keeping: bool = False  # a task that occupies each limb that its steps move
    load: Size | None = None  # what a task's steps are about to grasp
    result: Result | None = None  # of its last motion

    @property
    def owner(self) -> str:
        return self.call.caller.id

    def asked_s(self) -> float:
        """When its next motion was asked for: on arrival, unless it is a task, which asks as it goes."""
        return self.call.arrived_s if self.occupied is None else arrival.now_s()
