"""An A2A task is one call of one skill, under its session's token."""

import base64

from a2a.helpers import new_data_part, new_raw_part, new_task, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.context import ServerCallContext
from a2a.server.events import EventQueue
from a2a.server.tasks import TaskStore, TaskUpdater
from a2a.types import ListTasksRequest, ListTasksResponse, Message, Task, TaskState
from google.protobuf.json_format import MessageToDict, SerializeToJsonError
from msgspec import Struct

from robotd.apps.a2a.sessions import Session
from robotd.apps.daemon_proxy import DaemonProxy, failed, problem
from robotd.client.results import Json
from robotd.common import files
from robotd.common.errors import SetupError

SHAPE = 'Send one part, as data or as JSON text: {"skill": NAME, "arguments": {...}}.'
MAX_FINISHED = 64  # kept for each session, as the daemon keeps jobs
_MAX_HISTORY_BYTES = 1 << 14
_NEVER_BEGUN = ("request.", "skill.", "route.unknown", "rate.", "token.")
_UNDER_WAY = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)


class _Call(Struct):
    skill: str
    arguments: Json = {}


def session_of(context: ServerCallContext) -> Session:
    session: Session = context.state["session"]
    return session


class SessionTasks(TaskStore):
    """Each session sees only its own tasks, and they go when it does."""

    async def save(self, task: Task, context: ServerCallContext) -> None:
        session = session_of(context)
        await session.tasks.save(task, context)
        if task.status.state not in _UNDER_WAY and task.id not in session.finished:
            session.finished.append(task.id)
            if len(session.finished) > MAX_FINISHED:
                await self.delete(session.finished.popleft(), context)

    async def get(self, task_id: str, context: ServerCallContext) -> Task | None:
        return await session_of(context).tasks.get(task_id, context)

    async def list(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        return await session_of(context).tasks.list(params, context)

    async def delete(self, task_id: str, context: ServerCallContext) -> None:
        await session_of(context).tasks.delete(task_id, context)


class Executor(AgentExecutor):
    def __init__(self, proxy: DaemonProxy) -> None:
        self._proxy = proxy

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if context.current_task or not context.message:
            return  # a further message for a task does not run it again
        session, task = session_of(context.call_context), _updater(context, event_queue)
        submitted = new_task(task.task_id, task.context_id, TaskState.TASK_STATE_SUBMITTED)
        try:
            asked = _call_in(context.message)
        except SetupError as error:
            await event_queue.enqueue_event(submitted)
            await _conclude(task, problem("request.argument", f"{error} {SHAPE}"))
            return
        if context.message.ByteSize() <= _MAX_HISTORY_BYTES:
            submitted.history.append(context.message)
        await event_queue.enqueue_event(submitted)

        async def progress(elapsed_s: float) -> None:
            # Not as a message, each of which the task's history would keep.
            await task.update_status(
                TaskState.TASK_STATE_WORKING, metadata={"elapsed_s": round(elapsed_s, 2)}
            )

        await task.start_work()
        reply = await self._proxy.call(session.token, asked.skill, asked.arguments, progress, session.ended)
        if session.ended.is_set() and reply.get("code") == "client.disconnected":
            reply = {"outcome": "killed", "code": "session.ended", "detail": "The session ended during it."}
        await _conclude(task, reply)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        """The SDK then cancels `execute`, which hangs up on the daemon."""
        await _updater(context, event_queue).cancel()


def _updater(context: RequestContext, queue: EventQueue) -> TaskUpdater:
    return TaskUpdater(queue, context.task_id or "", context.context_id or "")


def _call_in(message: Message) -> _Call:
    """Raises SetupError. Reading it as a file also gives a count back its type: protobuf has only floats."""
    try:
        parts = MessageToDict(message).get("parts", [])
    except (ValueError, SerializeToJsonError):
        raise SetupError("The message holds a number that is not finite.") from None
    data = [part["data"] for part in parts if "data" in part]
    if len(data) == 1:
        return files.convert(data[0], _Call, "The message's data")
    if len(parts) == 1 and "text" in parts[0]:
        return files.parse(parts[0]["text"].encode(), "json", _Call, "The message's text")
    raise SetupError("The message does not hold exactly one call.")


async def _conclude(task: TaskUpdater, reply: Json) -> None:
    fields = {name: value for name, value in reply.items() if name != "jpeg_b64"}
    parts = [new_data_part(fields, "application/json")]
    if "jpeg_b64" in reply:
        parts.append(new_raw_part(base64.b64decode(reply["jpeg_b64"]), "image/jpeg"))
    await task.add_artifact(parts, name="reply", last_chunk=True)
    words = " ".join([str(reply.get("detail", "")), *reply.get("allowed", ())]).strip()
    await task.update_status(_state(reply), task.new_agent_message([new_text_part(words)]) if words else None)


def _state(reply: Json) -> TaskState:
    if not failed(reply):
        return TaskState.TASK_STATE_COMPLETED
    turned_away = "outcome" not in reply and str(reply.get("code")).startswith(_NEVER_BEGUN)
    if turned_away or reply.get("outcome") == "denied":
        return TaskState.TASK_STATE_REJECTED
    return TaskState.TASK_STATE_FAILED
