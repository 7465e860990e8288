"""Which of the agent's actions may run, and what became of each. None runs twice."""

import base64
import json
from collections.abc import Iterable

from robotd.apps.workspace import pages
from robotd.apps.workspace.actions import Action, Actions
from robotd.apps.workspace.folder import Folder
from robotd.apps.workspace.pages import ACTIONS, Problem
from robotd.apps.workspace.records import MAX_ACTIONS, QUEUED, RUNNING, Records, Row
from robotd.client.results import Json

STOPS = ("estop", "stop_motion")
_INLINE_CHARS = 3000  # a longer reply is an artifact
_WORKED = (None, "reached", "found", "accepted")
_BRIEF = ("outcome", "code", "detail")


class ActionQueue:
    """`waiting` is in the file's order. `log` holds the lines that LOG.md has yet to be given."""

    def __init__(self, folder: Folder, records: Records, robot: str) -> None:
        self.waiting: dict[str, Action] = {}
        self.cancelled: set[str] = set()
        self.problems: list[Problem] = []
        self.log: list[str] = []
        self._folder, self._records, self._robot = folder, records, robot
        for id, row in list(records.rows.items()):
            if row.status == RUNNING:
                detail = "The workspace ended while this ran. It will not be run again; see WORLD.md."
                self.finish(id, {"code": "action.interrupted", "detail": detail}, "unknown")
            elif row.status == QUEUED:
                self.refuse(id, "action.interrupted", "The workspace ended while this waited its turn.")

    def review(self, actions: Actions) -> None:
        """Take in the file as it now is."""
        records, before = self._records, self.waiting
        self.waiting, self.problems, self.cancelled = {}, [], set(actions.cancelled)
        unsure, seen = records.fact("unsure") == "yes", set()
        for action in actions.pending:
            row = records.rows.get(action.id)
            begun = row is not None and row.status != QUEUED
            if action.id in seen or (row and begun and row.fingerprint != action.fingerprint):
                detail = f"The id {action.id} is taken, so this action will not run. Give it a new id."
                self.problems.append(Problem("action.duplicate", detail, ACTIONS, action.line))
            elif not begun and action.id not in actions.completed:
                self._admit(action, unsure)
            seen.add(action.id)
        for id in before.keys() - self.waiting.keys():
            if records.status(id) == QUEUED and id in self.cancelled:
                self._cancel(id)
            elif records.status(id) == QUEUED:
                records.forget(id)
        for id, line in actions.completed.items():
            if id not in records.rows:
                detail = f"{id} is listed as completed, but robotd has no record that it ran."
                self.problems.append(Problem("action.unknown", detail, ACTIONS, line))
        records.note("unsure", "no")

    def ready(self, idle: bool) -> list[Action]:
        """Those whose dependencies have completed. Any that can never be ready is refused."""
        status, ready = self._records.status, []
        for action in list(self.waiting.values()):
            waits = [id for id in action.after if status(id) != "completed"]
            if failed := next((id for id in waits if status(id) not in (QUEUED, RUNNING)), None):
                why = f"whose status is {status(failed)}" if status(failed) else "which robotd has not run"
                self.refuse(action.id, "action.dependency", f"It comes after {failed}, {why}.")
            elif not waits:
                ready.append(action)
        if idle and not ready:
            self.refuse_all(self.waiting, "action.dependency", "What it comes after can never complete.")
        return ready

    def begin(self, action: Action) -> None:
        """On disk before anything is sent."""
        del self.waiting[action.id]
        self._records.put(action.id, Row(action.skill, action.fingerprint, RUNNING))
        self._records.commit()
        self.log.append(pages.log_line(action.id, action.skill, f"began: {json.dumps(action.args)}"))

    def refuse(self, id: str, code: str, detail: str) -> None:
        self.finish(id, {"outcome": "denied", "code": code, "detail": f"{detail} It was not run."})

    def refuse_all(self, ids: Iterable[str], code: str, detail: str) -> None:
        for id in list(ids):
            self.refuse(id, code, detail)

    def finish(self, id: str, reply: Json, status: str | None = None, allowed: Iterable[str] = ()) -> None:
        worked = "error" not in reply and reply.get("outcome") in _WORKED
        row = self._records.rows[id]._replace(status=status or ("completed" if worked else "failed"))
        self.waiting.pop(id, None)
        self._records.put(id, row)
        reply, artifacts = self._file(id, reply)
        result = {"id": id, "skill": row.skill, "status": row.status, "at": pages.now(), "reply": reply}
        extras = {key: value for key, value in (("allowed", [*allowed]), ("artifacts", artifacts)) if value}
        for path in (self._records.add_result(result | extras) or {}).get("artifacts", ()):
            self._folder.drop_artifact(path)
        said = " ".join(str(reply[key]) for key in _BRIEF if key in reply)
        self.log.append(pages.log_line(id, row.skill, f"{row.status}: {said}".removesuffix(": ")))

    def _admit(self, action: Action, unsure: bool) -> None:
        id = action.id
        if id not in self._records.rows and len(self._records.rows) >= MAX_ACTIONS:
            detail = f"This workspace has had its {MAX_ACTIONS} actions. Ask the person for a new folder."
            self.problems.append(Problem("workspace.full", detail, ACTIONS, action.line))
            return
        self._records.put(id, Row(action.skill, action.fingerprint, QUEUED))
        if unsure:
            detail = "robotd has lost its records of this folder, so this may have run. It will not run now."
            self.finish(id, {"code": "action.interrupted", "detail": detail}, "unknown")
        elif id in self.cancelled:
            self._cancel(id)
        elif action.robot != self._robot and action.skill not in STOPS:
            self.refuse(id, "action.robot", f"`robot` must be {self._robot}, here or in the front matter.")
        elif action.args.get("wait") is False:
            self.refuse(id, "action.wait", "An action is always waited for. Remove `wait`.")
        else:
            self.waiting[id] = action

    def _cancel(self, id: str) -> None:
        reply = {"outcome": "denied", "code": "action.cancelled", "detail": "Cancelled before it began."}
        self.finish(id, reply, "cancelled")

    def _file(self, id: str, reply: Json) -> tuple[Json, list[str]]:
        """The reply less its picture or its bulk, and the paths of those."""
        reply, bulky = dict(reply), {}
        if "jpeg_b64" in reply:
            bulky["jpg"] = base64.b64decode(reply.pop("jpeg_b64"))
        if len(text := json.dumps(reply)) > _INLINE_CHARS:
            bulky["json"] = text.encode()
            reply = {key: str(reply[key])[: _INLINE_CHARS // 2] for key in _BRIEF if key in reply}
        try:
            return reply, [self._folder.add_artifact(f"{id}.{kind}", data) for kind, data in bulky.items()]
        except OSError as error:
            return reply | {"unsaved": f"Its artifact cannot be written: {error.strerror}."}, []
