"""Shows a model what the robot sees, and makes a chunk of its answer."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from robotd.common.errors import Refusal
from robotd.features.learning.policies import steps
from robotd.features.learning.policies.chunks import Chunk
from robotd.features.learning.policies.manifest import Manifest
from robotd.features.learning.policies.messages import Connect

# One lost reply leaves a limb unread until control's next report. A servo that stays mute stops the robot.
_RETRIES, _NEXT_READING_S = 3, 0.05


class Seen(NamedTuple):
    """One observation. `jpegs` are by the keys of the manifest's `cameras`."""

    state: list[float]
    jpegs: Mapping[str, bytes]


class Model(Protocol):
    """It takes `history` observations, one step apart, and would look again after `trusted_steps`."""

    history: int
    trusted_steps: int | None

    def predict(self, seen: Sequence[Seen], task: str) -> Sequence[Sequence[float]]: ...


class Inference:
    """`read` gives the robot's readings in the model's units."""

    def __init__(
        self,
        manifest: Manifest,
        model: Model,
        call: Connect,
        read: Callable[[], steps.Values],
        cameras: Mapping[str, Callable[[], bytes]],
    ) -> None:
        self._manifest, self._model, self._call = manifest, model, call
        self._read, self._cameras = read, cameras
        self._seen: deque[Seen] = deque(maxlen=model.history)
        self._step = 0.0
        self._now: steps.Values = {}

    def look(self, played: Callable[[], tuple[float, steps.Values]]) -> None:
        """`played` gives the present step, and the last action as it was applied. Raises Refusal."""
        for _ in range(_RETRIES):
            try:
                return self._look(played)
            except Refusal as refusal:
                if refusal.code != "policy.observation":
                    raise
            time.sleep(_NEXT_READING_S)
        return self._look(played)

    def chunk(self) -> Chunk:
        """From the latest looks. Raises Refusal if any of its actions is not all numbers."""
        seen = [*[self._seen[0]] * (self._model.history - len(self._seen)), *self._seen]
        output = self._model.predict(seen, self._call.task)
        rows = steps.chunk(self._manifest, output, self._now)
        return Chunk(self._step, self._now, rows, self._model.trusted_steps or len(rows))

    def fresh_chunk(self, played: Callable[[], tuple[float, steps.Values]]) -> Chunk:
        """From as many new looks as the model takes, one step apart."""
        for _ in range(self._model.history - 1):
            next_s = time.monotonic() + 1 / self._manifest.rate_hz
            self.look(played)
            time.sleep(max(0, next_s - time.monotonic()))
        self.look(played)
        return self.chunk()

    def _look(self, played: Callable[[], tuple[float, steps.Values]]) -> None:
        manifest = self._manifest
        jpegs = {key: newest() for key, newest in self._cameras.items()}  # first, since these may wait
        step, applied = played()
        now = self._read()
        steps.require(now, manifest.relative)
        state = steps.observation(manifest, now, self._call.given, applied, step / manifest.rate_hz)
        self._seen.append(Seen(state, jpegs))
        self._step, self._now = step, now
