"""Recording episode after episode, steered by lines that are typed in a terminal."""

import queue
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from robotd.client import Client, Conflict, Job, NotAllowed, NotFound, Result
from robotd.terminal.output import complain, say

_POLL_S = 0.2
_WHILE_IDLE = "Enter: start.  d: delete the last episode.  q: quit."
_WHILE_RECORDING = "Enter: keep.  n: keep, then the next.  r: redo.  x: discard.  q: keep and quit."
_END = "\0"  # of the input


class Session:
    """`begin` starts an episode as a job. `pause_s` is for setting the scene before a next one or a redo."""

    def __init__(
        self, robot: Client, dataset: str, begin: Callable[[], Result], pause_s: float, typed: Iterable[str]
    ) -> None:
        self.kept = self.failed = 0
        self._robot, self._dataset, self._begin, self._pause_s = robot, dataset, begin, pause_s
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._over = False
        threading.Thread(target=self._read, args=(typed,), daemon=True).start()

    def run(self, most: int | None) -> None:
        """Until `q`, Ctrl-C, the input's end or `most` kept episodes. Raises RobotError."""
        then = ""
        with suppress(KeyboardInterrupt):
            while then != "q" and self.kept != most and self._wait_to_start(soon=then in ("n", "r")):
                then = self._episode()

    def _wait_to_start(self, soon: bool) -> bool:
        if soon:
            say(f"Set the scene. Recording starts in {self._pause_s:g} s.  Enter: now.  x: wait.  q: quit.")
            if (line := self._line(self._pause_s)) in (None, "", "q"):
                return line != "q"
        while not self._over:
            say(_WHILE_IDLE)
            if (line := self._line(None)) in ("", "n", "q"):
                return line != "q"
            if line == "d":
                self._delete_last()
        return False

    def _episode(self) -> str:
        """Gives the line that ended it."""
        job = None
        try:
            say("Getting ready.")
            job = self._robot.job(self._begin())
            say(f"Recording.  {_WHILE_RECORDING}")
            line = self._steer(job)
        except KeyboardInterrupt:
            with suppress(Conflict):
                self._robot.discard_episode()
            if job:
                self._tell(job.wait())
            raise
        return line if self._tell(job.wait()) else ""

    def _steer(self, job: Job) -> str:
        while job.poll().outcome == "accepted":
            if self._robot.recording()["phase"] == "saving":
                say("Its time is up. Saving.")
                break
            if (line := self._line(_POLL_S)) is None:
                continue
            if line in ("r", "x"):
                try:
                    self._robot.discard_episode()
                except Conflict as late:
                    complain(late.detail)
                    return ""
                return line
            if line in ("", "n", "q"):
                with suppress(Conflict):  # it has just ended by itself
                    self._robot.keep_episode()
                say("Saving.")
                return line
            say(_WHILE_RECORDING)
        return ""

    def _tell(self, result: Result) -> bool:
        """Whether it ended as was asked."""
        if result:
            self.kept += 1
            say(result.detail)
        elif result.code == "recording.discarded":
            say("Discarded.")
        else:
            self.failed += 1
            complain(f"{result.detail} ({result.code})")
            return False
        return True

    def _delete_last(self) -> None:
        try:
            if not (episodes := self._robot.dataset(self._dataset)["episodes"]):
                say("There is no episode to delete.")
                return
            last = episodes[-1]
            say(f'Delete episode {last["episode"]}, "{last["task"]}", for good? Type y.')
            if self._line(None) == "y":
                self._robot.delete_episode(self._dataset, last["episode"], last["trail_last"])
                self.kept = max(0, self.kept - 1)
                say(f"Deleted episode {last['episode']}.")
        except (Conflict, NotAllowed, NotFound) as error:
            complain(f"{error.detail} ({error.code})")

    def _line(self, timeout_s: float | None) -> str | None:
        """None if nothing was typed in time. Once the input has ended, an episode runs to its end."""
        if not self._over:
            with suppress(queue.Empty):
                if (line := self._lines.get(timeout=timeout_s)) != _END:
                    return line
                self._over = True
        else:
            time.sleep(timeout_s or 0)
        return None

    def _read(self, typed: Iterable[str]) -> None:
        with suppress(OSError, ValueError):
            for line in typed:
                self._lines.put(line.strip().lower())
        self._lines.put(_END)
