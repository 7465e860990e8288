"""A conversation: goals one after another, with a history on disk and the person's notes."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from robotd.apps.assistant.assistant import Assistant, checked, verdict
from robotd.apps.assistant.folder import now, read_record, stamp
from robotd.apps.assistant.memory import MAX_NOTE_CHARS, MAX_NOTES, locked
from robotd.apps.assistant.plans import Blocked, Person, is_stop, words
from robotd.client import RobotError
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import printable

MAX_TURNS, _TURNS_SHOWN = 100, 6  # that are kept, and that a model is shown
_REPLY_CHARS = 1000
_NAME = r"[A-Za-z0-9][\w-]{0,63}"
_AGAIN = (["again"], ["try", "again"], ["do", "it", "again"])
HELP = (
    'Give a goal, such as "bring me the red cup". Or say: again, remember ..., forget ..., notes, lessons, '
    "forget lessons, history, save as NAME, or stop."
)


class Turn(Struct, frozen=True, omit_defaults=True):
    time: str
    said: str
    reply: str
    run: str | None = None
    topic: str | None = None


class Conversation(Struct):
    """chats/NAME.json."""

    version: Literal[1]
    turns: list[Turn] = []


class Reply(NamedTuple):
    text: str
    ok: bool = True
    run: str | None = None
    topic: str | None = None


def conversations(home: Path) -> list[Path]:
    """The latest last."""
    return sorted((home / "chats").glob("[!.]*.json"), key=lambda path: path.stat().st_mtime_ns)


def load(path: Path) -> Conversation:
    return files.load(path, Conversation, "conversation") if path.exists() else Conversation(1)


class Chat:
    """A new conversation, or the one of that name. Raises SetupError."""

    def __init__(self, assistant: Assistant, name: str | None = None) -> None:
        self.name = stamp() if name is None else name
        if not re.fullmatch(_NAME, self.name, re.ASCII):
            raise SetupError(
                f'"{printable(self.name)}" cannot name a conversation. Use letters, digits, - and _.'
            )
        self.assistant, self._memory = assistant, assistant.memory
        self._path = self._memory.home / "chats" / f"{self.name}.json"
        with locked(self._memory.home):
            self.turns = load(self._path).turns

    def say(self, text: str, person: Person) -> Reply:
        """Whatever goes wrong is the reply, so that the conversation can go on."""
        try:
            if is_stop(text):
                return Reply(f"The robot is {self.assistant.client.estop()}.")
            text = checked(text)
            reply = self._command(text, person) or self._goal(text, person)
        except RobotError as error:
            reply = Reply(f"{error.detail} ({error.code})", False)
        except (Blocked, SetupError) as error:
            reply = Reply(str(error), False)
        if reply.run:
            try:
                self._keep(Turn(now(), text, printable(reply.text, _REPLY_CHARS), reply.run, reply.topic))
            except SetupError as error:
                person.tell(f"This is not kept in the history. {error}")
        return reply

    def _goal(self, text: str, person: Person) -> Reply:
        history = [
            {"role": role, "content": content}
            for turn in self.turns[-_TURNS_SHOWN:]
            for role, content in (("user", turn.said), ("assistant", turn.reply))
        ]
        if words(text) in _AGAIN:
            text = next((it.said for it in reversed(self.turns) if words(it.said) not in _AGAIN), "")
            if not text:
                raise Blocked("Nothing has been asked yet.")
        outcome = self.assistant.do(text, person, history, self.turns[-1].topic if self.turns else None)
        return Reply(
            verdict(outcome.record), outcome.record.verdict != "blocked", outcome.record.run, outcome.topic
        )

    def _command(self, text: str, person: Person) -> Reply | None:
        said = words(text)
        if said == ["help"]:
            return Reply(HELP)
        if said == ["notes"]:
            return Reply("\n".join(self._memory.read().notes) or "There are no notes.")
        if said == ["lessons"]:
            return Reply("\n".join(it.text for it in self._memory.read().lessons) or "There are no lessons.")
        if said == ["history"]:
            return Reply(self.history() or "Nothing has been asked yet.")
        if said == ["forget", "lessons"]:
            with self._memory.changing() as kept:
                kept.lessons = []
            return Reply("The lessons are forgotten.")
        if note := re.fullmatch(r"(?i)remember(?: that)?:? (.+)", text):
            return self._remember(note[1])
        if note := re.fullmatch(r"(?i)forget(?: that| about)? (.+)", text):
            return self._forget(note[1])
        if saving := re.fullmatch(r"(?i)save(?: that| it| this)? as (.+?)\.?", text):
            if not (self.turns and re.fullmatch(r"[\d-]+", run := self.turns[-1].run or "")):
                raise Blocked("Nothing has been asked yet.")
            return Reply(
                self.assistant.save(saving[1], read_record(self._memory.home / "runs" / run), person)
            )
        return None

    def history(self, count: int = MAX_TURNS) -> str:
        return "\n".join(f"> {turn.said}\n{turn.reply}" for turn in self.turns[-count:])

    def _remember(self, note: str) -> Reply:
        with self._memory.changing() as kept:
            others = [it for it in kept.notes if it != note]
            if len(note) > MAX_NOTE_CHARS or len(others) >= MAX_NOTES:
                raise Blocked(
                    f"It keeps {MAX_NOTES} notes of {MAX_NOTE_CHARS} characters. Shorten or forget one."
                )
            kept.notes = [*others, note]
        return Reply("Noted.")

    def _forget(self, about: str) -> Reply:
        with self._memory.changing() as kept:
            gone = [it for it in kept.notes if words(about) == words(it)]
            gone = gone or [it for it in kept.notes if {*words(about)} <= {*words(it)}]
            if len(gone) != 1:
                raise Blocked(f"{len(gone) or 'No'} notes have those words. Say `notes` to see them.")
            kept.notes.remove(gone[0])
        return Reply(f"Forgotten: {gone[0]}")

    def _keep(self, turn: Turn) -> None:
        with locked(self._memory.home):
            self.turns = [*load(self._path).turns, turn][-MAX_TURNS:]
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            files.write_atomic(
                self._path, msgspec.json.format(msgspec.json.encode(Conversation(1, self.turns)))
            )
