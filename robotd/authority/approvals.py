"""Calls that wait for a person's yes. A yes wakes the very call that asked, so it cannot serve another."""

import asyncio
import secrets
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from robotd.authority.identity import Caller
from robotd.common.errors import Refusal
from robotd.common.listeners import Listeners

WAIT_S = 60.0
# More than these and a person could not read what they approve.
MAX_WAITING = 4
MAX_ARGUMENT_BYTES = 4096

Kind = Literal["asked", "approved", "refused", "timeout", "withdrawn"]


class Question(Struct, frozen=True):
    id: str
    caller: str
    skill: str
    arguments: Any
    expires_in_s: float


class ApprovalChange(Struct, frozen=True):
    kind: Kind
    question: Question


class _Waiting(NamedTuple):
    question: Question
    deadline_s: float
    answer: asyncio.Future[Refusal | None]


class Approvals:
    def __init__(self, clock: Callable[[], float], wait_s: float = WAIT_S) -> None:
        self.listeners = Listeners[ApprovalChange]()
        self._clock, self._wait_s = clock, wait_s
        self._waiting: dict[str, _Waiting] = {}

    async def ask(self, caller: Caller, skill: str, arguments: object) -> str:
        """Gives the question's id on a yes, and raises Refusal otherwise. Cancelling withdraws it.

        Pass the validated arguments, so that the person sees the defaults too.
        """
        self.tick()
        if sum(it.question.caller == caller.id for it in self._waiting.values()) >= MAX_WAITING:
            raise _no("too_many", f"{MAX_WAITING} of your calls are waiting for approval. Let one end first.")
        shown = msgspec.json.encode(arguments)
        if len(shown) > MAX_ARGUMENT_BYTES:
            raise _no("too_large", f"Arguments over {MAX_ARGUMENT_BYTES} bytes are too long to approve.")
        question = Question(secrets.token_hex(6), caller.id, skill, msgspec.json.decode(shown), self._wait_s)
        answer: asyncio.Future[Refusal | None] = asyncio.get_running_loop().create_future()
        self._waiting[question.id] = _Waiting(question, self._clock() + self._wait_s, answer)
        self.listeners.tell(ApprovalChange("asked", question))
        try:
            refusal = await answer
        finally:
            self._close(question.id, "withdrawn", None)
        if refusal:
            raise refusal
        return question.id

    def listing(self) -> list[Question]:
        """Oldest first."""
        self.tick()
        return [
            msgspec.structs.replace(it.question, expires_in_s=round(it.deadline_s - self._clock(), 3))
            for it in self._waiting.values()
        ]

    def decide(self, by: Caller, id: str, approve: bool) -> Question:
        """Raises Refusal."""
        if not by.operator:
            raise Refusal("operator.required", "Only the operator may approve or refuse a call.")
        self.tick()
        waiting = self._waiting.get(id)
        if waiting is None or waiting.answer.done():
            raise _no("unknown", "No call with that id is waiting: it was answered, withdrawn or timed out.")
        if approve:
            self._close(id, "approved", None)
        else:
            self._close(id, "refused", _no("refused", "The operator refused this call."))
        return waiting.question

    def withdraw(self, caller_id: str | None, code: str, detail: str) -> None:
        """Refuse one caller's waiting calls with this code, or with None everyone's."""
        for id, waiting in list(self._waiting.items()):
            if caller_id in (None, waiting.question.caller):
                self._close(id, "withdrawn", Refusal(code, detail))

    def tick(self) -> None:
        now_s = self._clock()
        for id in [id for id, waiting in self._waiting.items() if now_s >= waiting.deadline_s]:
            self._close(id, "timeout", _no("timeout", f"Nobody approved this call in {self._wait_s:g} s."))

    def _close(self, id: str, kind: Kind, refusal: Refusal | None) -> None:
        if waiting := self._waiting.pop(id, None):
            if not waiting.answer.done():
                waiting.answer.set_result(refusal)
            self.listeners.tell(ApprovalChange(kind, waiting.question))


def _no(kind: str, fact: str) -> Refusal:
    return Refusal(f"approval.{kind}", f"{fact} Nothing was done.")
