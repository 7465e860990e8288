"""The client's methods for recording and for policies."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from robotd.client.results import Json, Result

Point = tuple[float, float, float]


class Learning(ABC):
    def record_episode(
        self,
        dataset: str,
        task: str,
        seconds: float | None = None,
        *,
        fps: int | None = None,
        parts: Sequence[str] | None = None,
        cameras: Sequence[str] | None = None,
        wait: bool = True,
    ) -> Result:
        """Cancelling its job ends the episode early, and keeps it."""
        chosen = {"seconds": seconds, "fps": fps, "parts": parts, "cameras": cameras}
        return self._act("record_episode", dataset=dataset, task=task, wait=wait, **chosen)

    def run_policy(
        self,
        name: str,
        *,
        goal: Point | None = None,
        task: str | None = None,
        seconds: float | None = None,
        wait: bool = True,
    ) -> Result:
        return self._act("run_policy", name=name, goal=_named(goal), task=task, seconds=seconds, wait=wait)

    def policy_status(self) -> Json:
        return self._look("policy_status")

    def policy_action(
        self,
        name: str,
        *,
        goal: Point | None = None,
        task: str | None = None,
        applied: Mapping[str, float] | None = None,
        reset: bool = False,
    ) -> dict[str, float]:
        """What the policy would do next, as `apply_action` takes it. Raises NoReading."""
        given = {"goal": _named(goal), "task": task, "applied": dict(applied or {}), "reset": reset}
        return dict(self._look("policy_action", name=name, **given)["action"])

    @abstractmethod
    def _act(self, skill: str, /, **arguments: Any) -> Result: ...

    @abstractmethod
    def _look(self, skill: str, /, **arguments: Any) -> Json: ...


def _named(point: Point | None) -> dict[str, float] | None:
    return dict(zip("xyz", point, strict=True)) if point else None
