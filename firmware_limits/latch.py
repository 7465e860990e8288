"""The robot's three states. Only `enabled` may move, and a stop holds until it is reset."""

from dataclasses import dataclass
from typing import Literal

State = Literal["disabled", "enabled", "stopped"]


@dataclass(frozen=True, slots=True)
class Cause:
    code: str
    detail: str


@dataclass(slots=True)
class Latch:
    """`epoch` rises with every change and every stop.

    A request carries the epoch that its sender saw, so one made before a stop is void after it.
    """

    epoch: int
    state: State = "disabled"
    cause: Cause | None = None

    def stop(self, cause: Cause) -> None:
        """Always succeeds. The first cause is kept, since later ones are usually its effects."""
        self.cause = self.cause or cause
        self._become("stopped")

    def reset(self, epoch: int) -> bool:
        if self.state != "stopped" or epoch != self.epoch:
            return False
        self.cause = None
        self._become("disabled")
        return True

    def enable(self, epoch: int) -> bool:
        if self.state != "disabled" or epoch != self.epoch:
            return False
        self._become("enabled")
        return True

    def disable(self) -> None:
        """Never clears a stop."""
        self._become("stopped" if self.state == "stopped" else "disabled")

    def permits(self, epoch: int) -> bool:
        return self.state == "enabled" and epoch == self.epoch

    def _become(self, state: State) -> None:
        self.state = state
        self.epoch += 1
