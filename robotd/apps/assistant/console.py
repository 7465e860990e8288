"""`robotd chat --serve`: answers the console's chat. It listens on no port, and fetches each message."""

import queue
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

from robotd.apps.assistant.chat import Chat
from robotd.apps.assistant.plans import Person, is_stop, words
from robotd.client import RobotError, TooFast, Unreachable

_ANSWER_S, _RETRY_S = 120.0, 2.0
_LINE_CHARS = 2000  # as the daemon takes them


class ConsoleChat:
    """One goal at a time, in a thread, so that it can hear `cancel` and the answer to a question."""

    def __init__(self, chat: Chat, log: Callable[[str], None]) -> None:
        self._chat, self._client, self._log = chat, chat.assistant.client, log
        self._turn: tuple[threading.Thread, Person] | None = None
        self._asking: queue.SimpleQueue[str | None] | None = None

    def serve(self) -> None:
        """Outlasts a restart of the daemon. Raises RobotError once its token is refused."""
        lost = False
        try:
            while True:
                try:
                    text, lost = self._client.request("POST", "/chat/next")["text"], False
                except (Unreachable, TooFast) as error:
                    self._cancel("The planner lost touch with robotd.")
                    if not lost:
                        self._log(f"{error.detail} Trying again.")
                    text, lost = None, True
                    time.sleep(_RETRY_S)
                if text is not None:
                    self._hear(text)
        finally:
            self._cancel("The planner was shut down.")

    def _hear(self, text: str) -> None:
        if is_stop(text):
            reply = self._chat.say(text, Person(self._log))
            self._cancel("The robot was stopped.")
            self._post("answer", reply.text)
        elif words(text) == ["cancel"]:
            if not self._cancel("It was cancelled."):
                self._post("answer", "Nothing is under way.")
        elif asking := self._asking:
            asking.put(text)
        elif self._is_busy(0.5):
            self._post("progress", "It is still at work, so that was ignored. Cancel, or wait.")
        else:
            person = Person(lambda line: self._post("progress", line), self._answer)
            self._turn = threading.Thread(target=self._work, args=(text, person), daemon=True), person
            self._turn[0].start()

    def _is_busy(self, patience_s: float) -> bool:
        if self._turn:
            self._turn[0].join(patience_s)
        return bool(self._turn and self._turn[0].is_alive())

    def _work(self, text: str, person: Person) -> None:
        try:
            reply = self._chat.say(text, person).text
        except Exception:
            traceback.print_exc()
            reply = "The planner failed; its log has the cause. Please report it."
        self._post("answer", reply)

    def _answer(self, question: str) -> str | None:
        self._asking = answers = queue.SimpleQueue[str | None]()
        try:
            self._post("question", question)
            return answers.get(timeout=_ANSWER_S)
        except queue.Empty:
            return None
        finally:
            self._asking = None

    def _cancel(self, why: str) -> bool:
        if not (self._turn and self._is_busy(0)):
            return False
        self._turn[1].interrupted = why
        # More than once, since a step may have been on its way to robotd.
        for _ in range(3):
            if asking := self._asking:
                asking.put(None)
            with suppress(RobotError):
                self._client.stop_motion()
            if not self._is_busy(0.25):
                break
        return True

    def _post(self, kind: str, text: str) -> None:
        try:
            self._client.request("POST", "/chat/say", {"kind": kind, "text": text[:_LINE_CHARS]})
        except RobotError as error:
            self._log(f"A line did not reach the console: {error.detail}")
