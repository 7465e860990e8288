"""When to start a child again, and when to give up. The caller gives the time."""

import math

# The wait after each failure in a row. One more failure than there are waits is a crash loop.
WAITS_S = (0.0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
# A guess. It runs from the child's first word, since a slow Pi can take longer than this to start one.
STEADY_S = 10.0


class Restarts:
    def __init__(self, name: str) -> None:
        self.due_s = -math.inf
        self.why_given_up: str | None = None
        self._name = name
        self._failures = 0
        self._working_since_s: float | None = None

    def note_working(self, now_s: float) -> None:
        if self._working_since_s is None:
            self._working_since_s = now_s

    def forgive(self) -> None:
        self._failures = 0

    def note_failure(self, now_s: float, how: str) -> None:
        """Any end counts: an exit, a signal, a freeze, or a start that the system refused."""
        if self._working_since_s is not None and now_s - self._working_since_s >= STEADY_S:
            self.forgive()
        self._working_since_s = None
        if self._failures < len(WAITS_S):
            self.due_s = now_s + WAITS_S[self._failures]
            self._failures += 1
        else:
            self.why_given_up = (
                f"The {self._name} process failed {self._failures + 1} times in a row, and last {how}. "
                "robotd gives up. Read its messages in the log, run `robotd doctor`, then start robotd again."
            )
