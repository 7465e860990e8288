"""The workspace's round: look at the files, follow SAFETY.md, run the next action, and report."""

import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from robotd.apps.workspace import pages
from robotd.apps.workspace.action_queue import STOPS, ActionQueue
from robotd.apps.workspace.action_token import ActionToken
from robotd.apps.workspace.actions import Action, read_actions
from robotd.apps.workspace.folder import MAX_KEPT_BYTES, Folder, WatchedFile
from robotd.apps.workspace.markdown import FileError, parse, render
from robotd.apps.workspace.pages import Problem, problem_of
from robotd.apps.workspace.records import Records
from robotd.apps.workspace.safety import read_safety
from robotd.client import Client, Line, Rejected, RobotError, StopIncomplete, advice
from robotd.client.results import Json
from robotd.common.errors import not_at_rest, os_errors

ROUND_S = 0.1  # also how long a file must lie still to be read
# Each reading is an entry in the trail, so an idle workspace takes few.
WORLD_S = 10.0
_LAST_REPLY_S = 3.0
_CUT_SHORT = {"outcome": "killed", "code": "action.cancelled", "detail": "Cancelled while it ran."}
_STOPPED = Problem(
    "workspace.stopped", "The robot is to stay still while this exists. Remove it.", pages.STOP
)

_log = logging.getLogger(__name__)


class WorkspaceLoop:
    """Call `round` every `ROUND_S`, from one thread."""

    def __init__(
        self,
        folder: Folder,
        records: Records,
        token: str,
        connect: Callable[[str], Client],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._folder, self._records, self._clock = folder, records, clock
        self._action_token = ActionToken(token, connect, records)
        self._compare_records()
        self._queue = ActionQueue(folder, records, self._action_token.robot)
        records.commit()
        self._make_first_files()
        self._actions = WatchedFile(folder, pages.ACTIONS, read_actions)
        self._safety = WatchedFile(folder, pages.SAFETY, read_safety)
        self._notes = [WatchedFile(folder, name, lambda _: None) for name in pages.NOTES]
        self._running: tuple[Action, Future[tuple[Json, str | None]]] | None = None
        self._line = Line()
        self._braking = False
        self._stop_sent: object = None
        self._given_while_enabled: set[str] = set()
        self._world_s = -math.inf
        self._pages: dict[str, tuple[object, str]] = {}
        self._told: list[Problem] = []
        self._unwritable = False
        self._alarm: Problem | None = None

    def round(self) -> None:
        stopped = self._obey_stop_file()
        new_limits, new_actions = self._safety.look(), self._actions.look()
        for note in self._notes:
            note.look()
        if new_actions and self._actions.value:
            self._queue.review(self._actions.value)
        self._collect()
        self._obey_stops()
        self._action_token.keep(
            self._safety, self._clock(), new_limits or (new_actions and bool(self._queue.waiting))
        )
        self._drop_stale(hold := stopped or self._action_token.hold)
        if self._publish(hold) and self._start_next():
            self._publish(hold)

    def close(self) -> None:
        """Brakes whatever runs, and says so."""
        self._action_token.end()
        if self._running:
            wait([self._running[1]], _LAST_REPLY_S)
            self._collect()
        ended = Problem("workspace.ended", "`robotd workspace` has ended. No action runs without it.")
        self._queue.refuse_all(self._queue.waiting, ended.code, "The workspace ended while this waited.")
        self._publish(ended)

    def _compare_records(self) -> None:
        """If the folder has a past that the records lack, any action in it may have run already."""
        records = self._records
        try:
            front = parse(self._folder.read(pages.FEEDBACK, MAX_KEPT_BYTES)).front.value
            unsure = front["records"] != records.id or front["finished"] > records.finished
        except (FileError, KeyError, TypeError):
            unsure = records.fact("unsure") is None and self._folder.mark(pages.LOG) is not None
        records.note("unsure", "yes" if unsure else records.fact("unsure") or "no")

    def _make_first_files(self) -> None:
        folder = self._folder
        with os_errors(f"{folder.label} cannot be written", "Check its owner."):
            with folder.artifacts():
                folder.offer(pages.ACTIONS, pages.first_actions(self._action_token.robot))
            for name, (writer, prose) in pages.NOTES.items():
                folder.offer(name, render({"writer": writer}, prose), 0o666 if writer == "agent" else 0o644)
            # One that was removed is not made again, empty: that would lift its limits.
            if self._records.safety is None and self._records.fact("unsure") == "no":
                folder.offer(pages.SAFETY, pages.first_safety(), 0o644)
            folder.offer(pages.LOG, pages.LOG_HEADING, 0o644)

    def _obey_stop_file(self) -> Problem | None:
        """It needs no file to be well formed, and no token to be in force."""
        if (mark := self._folder.mark(pages.STOP)) is None:
            return None
        if mark != self._stop_sent:
            said = "stopped the robot."
            try:
                self._action_token.owner.estop()
            except StopIncomplete as error:
                said = error.detail
                if error.servos:
                    self._alarm = Problem(error.code, error.detail)
            except RobotError as error:
                return Problem(error.code, error.detail, pages.STOP)
            self._stop_sent, self._world_s = mark, -math.inf
            self._queue.log.append(pages.log_line(pages.STOP, "", said))
        return _STOPPED

    def _obey_stops(self) -> None:
        """A stop does not wait its turn, and is sent before it is recorded."""
        queue, action_token = self._queue, self._action_token
        for action in [it for it in queue.ready(idle=False) if it.skill in STOPS]:
            reply, status = _perform(action_token.client or action_token.owner, action)
            queue.begin(action)
            queue.finish(action.id, reply, status)
            self._braking = self._running is not None
            self._world_s = -math.inf
        if self._running and self._running[0].id in queue.cancelled:
            self._braking = True
            name, skills = self._running[0].skill, action_token.listing["skills"]
            # Speech and a long reading are no motions, and end only with their connection.
            if any(it["effect"] != "actuate" for it in skills if name in (it["name"], *it["aliases"])):
                self._line.hang_up()
        # Sent each round, since the first can overtake the call that it is to end.
        if self._running and self._braking and action_token.client:
            with suppress(RobotError):
                action_token.client.stop_motion()

    def _collect(self) -> None:
        if self._running and self._running[1].done():
            (action, call), self._running = self._running, None
            reply, status = call.result()
            code = reply.get("code") or ""
            if self._braking and code == "motion.cancelled":
                status = "cancelled"
            elif self._line.hung_up and code == "client.disconnected":
                reply, status = _CUT_SHORT, "cancelled"
            allowed = advice.allowed(self._action_token.listing["skills"], action.skill, code)
            self._queue.finish(action.id, reply, status, allowed)
            self._braking, self._world_s = False, -math.inf

    def _drop_stale(self, hold: Problem | None) -> None:
        """Nothing waits out a fault or a stop, to move the robot later when nobody expects it."""
        queue = self._queue
        if queue.waiting and not hold:
            try:
                state = self._action_token.owner.health().state
            except RobotError as error:
                hold = Problem(error.code, error.detail)
            else:
                stale = [id for id in queue.waiting if id in self._given_while_enabled and state != "enabled"]
                queue.refuse_all(stale, f"state.{state}", f"The robot was {state} while this waited.")
                self._given_while_enabled = set(queue.waiting) if state == "enabled" else set()
        if hold:
            queue.refuse_all(queue.waiting, hold.code, str(hold))

    def _start_next(self) -> bool:
        client, readable = self._action_token.client, self._actions.settled and not self._actions.fault
        if self._running or not (client and readable and self._safety.settled):
            return False
        action = next(iter(self._queue.ready(idle=True)), None)
        if action is None or action.skill in STOPS:
            return False
        self._queue.begin(action)
        call: Future[tuple[Json, str | None]] = Future()
        # It waits on its connection, so if this process dies the daemon sees a hang-up and brakes.
        self._line = line = Line()
        threading.Thread(target=lambda: call.set_result(_perform(client, action, line)), daemon=True).start()
        self._running = action, call
        return True

    def _publish(self, hold: Problem | None) -> bool:
        """FEEDBACK.md is last, so whoever sees a result there finds the rest as new."""
        queue, action_token, records = self._queue, self._action_token, self._records
        records.commit()
        if self._clock() >= self._world_s + WORLD_S or self._pages[pages.WORLD][0] is not action_token.client:
            self._world_s = self._clock()
            self._pages[pages.WORLD] = action_token.client, pages.world(self._read_world())
        watched: list[WatchedFile[Any]] = [self._actions, *self._notes]
        faults = [problem_of(it.name, it.fault) for it in watched if it.fault]
        problems = [it for it in (self._alarm, hold, action_token.loosened, *faults, *queue.problems) if it]
        for problem in [it for it in problems[:4] if it not in self._told]:
            _log.warning("%s", problem)
        self._told = problems
        front = {"records": records.id, "finished": records.finished}
        state = {
            "ready": action_token.client is not None and not hold and not self._actions.fault,
            "running": self._running and self._running[0].id,
            "queued": list(queue.waiting),
        }
        limits = action_token.limits.plain()
        self._draw(pages.CAPABILITIES, pages.capabilities, action_token.robot, action_token.listing, limits)
        self._draw(pages.FEEDBACK, pages.feedback, front, state, problems, list(records.results))
        try:
            if queue.log:
                self._folder.append(pages.LOG, pages.LOG_HEADING, "".join(queue.log))
                queue.log.clear()
            for name, (_, text) in self._pages.items():
                self._folder.keep(name, text)
        except OSError as error:
            if not self._unwritable:
                _log.error("%s cannot be written: %s. Nothing starts.", self._folder.label, error.strerror)
            self._unwritable = True
            return False
        self._unwritable = False
        return True

    def _draw(self, name: str, draw: Callable[..., str], *facts: object) -> None:
        if name not in self._pages or self._pages[name][0] != facts:
            self._pages[name] = facts, draw(*facts)

    def _read_world(self) -> Json:
        """Only what the agent could read itself, unaided. It also raises or ends the alarm."""
        client = self._action_token.client
        free = {it["name"] for it in self._action_token.listing["skills"] if not it["needs_approval"]}
        calls: dict[str, tuple[str, Json]] = {"robot": ("observe", {}), "room": ("read_room", {})}
        if "observe" not in free:
            calls["base"] = "read_base", {}
            calls |= {f"{arm}_arm": ("read_arm_pose", {"arm": arm}) for arm in ("left", "right")}
        try:
            health = self._action_token.owner.health()
            readings: Json = {"state": health.state}
            if health.ok:  # a silent control ends no alarm
                servos = health.unconfirmed
                self._alarm = Problem("stop.servo", not_at_rest(servos)) if servos else None
            for name, (skill, arguments) in calls.items():
                if client and skill in free:
                    readings[name] = client.request("POST", f"/skill/{skill}", arguments)
        except RobotError as error:
            return {"code": error.code, "error": error.detail}
        return readings


def _perform(client: Client, action: Action, line: Line | None = None) -> tuple[Json, str | None]:
    """The reply, and the status where the reply does not show it. Nothing is ever sent twice."""
    try:
        if action.skill == "estop":
            return {"state": client.estop()}, None
        return client.send(action.skill, {} if action.skill in STOPS else action.args, line), None
    except StopIncomplete as error:
        return error.reply, "failed" if error.servos else None
    except RobotError as error:
        unsent = isinstance(error, Rejected) or error.code == "client.unreachable"
        return {"code": error.code, "detail": error.detail}, "failed" if unsent else "unknown"
