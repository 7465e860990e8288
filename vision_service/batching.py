"""Many callers, one model: whatever arrived during one pass goes through the next together."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NoReturn, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


class Batcher(Generic[Job, Result]):
    """A lone job never waits for company, and one whose caller has gone is never begun."""

    def __init__(
        self, work: Callable[[Sequence[Job]], Awaitable[Sequence[Result | Exception]]], max_batch: int
    ) -> None:
        self._work, self._max_batch = work, max_batch
        self._waiting: deque[tuple[Job, asyncio.Future[Result]]] = deque()
        self._arrived = asyncio.Event()

    async def submit(self, job: Job) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((job, future))
        self._arrived.set()
        try:
            return await future
        except asyncio.CancelledError:
            self._waiting = deque(entry for entry in self._waiting if entry[1] is not future)
            raise

    async def run(self) -> NoReturn:
        """`work` returns a job's own failure in its place. What it raises ends this, and fails every job."""
        while True:
            await self._arrived.wait()
            batch: list[tuple[Job, asyncio.Future[Result]]] = []
            while self._waiting and len(batch) < self._max_batch:
                if not (entry := self._waiting.popleft())[1].done():
                    batch.append(entry)
            if not batch:
                self._arrived.clear()
                continue
            try:
                results = await self._work([job for job, _ in batch])
            except Exception as error:
                for _, future in (*batch, *self._waiting):
                    _settle(future, error)
                raise
            for (_, future), result in zip(batch, results, strict=True):
                _settle(future, result)


def _settle(future: asyncio.Future[Result], result: Result | Exception) -> None:
    if future.done():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)
