"""The trail as the gateway sees it: appending never blocks, and a thread makes events durable in groups."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from robotd import __version__
from robotd.body.description import Description
from robotd.common.errors import Refusal, SetupError
from robotd.common.recent import Recent
from robotd.envelope.grant import Grant
from robotd.trail import events as ev
from robotd.trail.lines import MAX_LINE_BYTES, MAX_UNSIGNED, Stamp
from robotd.trail.rate_limit import Allowances
from robotd.trail.scrub import Scrubber
from robotd.trail.shares import ROBOT, Payers, share_of
from robotd.trail.store import Context, Item, TrailFiles

CAP_BYTES = 4096 << 20
MIN_CAP_BYTES = 1 << 20
MAX_FILE_BYTES = 2 << 20  # bounds what a start must read
MAX_WAITING_BYTES = 8 << 20
TIMEOUT_S = 2.0  # a guess: several times the worst sync of a healthy SD card
SIGN_EVERY_S = 5.0
_WRITE_EVERY_S = 0.2  # when nobody waits, and between retries
_REMEMBERED = 256

_log = logging.getLogger(__name__)
_encode = msgspec.json.Encoder(order="deterministic").encode


def _now() -> Stamp:
    return time.time(), time.monotonic()


class Trail:
    """Opening touches no disk. Trouble shows in `failure`, so a daemon with a bad disk can still stop.

    With no `key` it fails for good, and the files are left as they are. `descent` gives the ids of a
    caller's token and of those above it, from the top.
    """

    def __init__(
        self,
        folder: Path,
        key: Ed25519PrivateKey | None,
        robot: Description,
        ceiling: Grant,
        *,
        secrets: Iterable[str] = (),
        cap_bytes: int = CAP_BYTES,
        file_bytes: int | None = None,
        timeout_s: float = TIMEOUT_S,
        clock: Callable[[], Stamp] = _now,
        descent: Callable[[str], Sequence[str]] = lambda _: (),
    ) -> None:
        if cap_bytes < MIN_CAP_BYTES:
            raise SetupError(f"The trail's size cap is {cap_bytes} bytes. Give it at least 1 MiB.")
        self.scrubber = Scrubber(secrets)
        self.clock = clock
        started = ev.Started(__version__, robot, self.scrubber.grant(ceiling))
        file_bytes = file_bytes or min(MAX_FILE_BYTES, cap_bytes // 16)
        self._store = TrailFiles(folder, key or Ed25519PrivateKey.generate(), started, cap_bytes, file_bytes)
        self._timeout_s = timeout_s
        self._payers, self._allowances = Payers(descent), Allowances(cap_bytes)
        self._grants: Recent[int, tuple[Grant, Context]] = Recent(_REMEMBERED)
        self._referred: Recent[str, tuple[Context, ...]] = Recent(_REMEMBERED)
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._queue: deque[Item] = deque()
        self._latest: deque[Item] = deque(maxlen=_REMEMBERED)
        self._waiters: deque[tuple[int, Future[bool]]] = deque()
        self._appended = self._written = self._waiting_bytes = self._lost = 0
        self._error = None if key else "the robot's key cannot be used; see the log"
        self._busy_since_s: float | None = None
        self._closing = False
        self._put(Item(clock(), _encode(started)))
        self._wake.set()
        self._thread = threading.Thread(target=self._run, name="trail", daemon=True)
        if key:
            self._thread.start()

    @property
    def failure(self) -> str | None:
        """Why events are not reaching the disk just now. It clears by itself."""
        since_s = self._busy_since_s
        if since_s is not None and time.monotonic() - since_s > self._timeout_s:
            return "the disk is not answering"
        if self._closing:
            return "it has been closed"
        behind = self._lost or self._waiting_bytes > MAX_WAITING_BYTES
        return self._error or ("the disk cannot keep up" if behind else None)

    @property
    def checkpoint(self) -> str | None:
        """The newest signed line on disk, as `verify --checkpoint` takes it."""
        return self._store.checkpoint

    @property
    def oldest_at(self) -> float | None:
        """The Unix time of the oldest event that is kept."""
        return self._store.rotation.oldest_at

    @property
    def whole_since(self) -> float | None:
        """The Unix time after which rotation has dropped nothing, or None if it never has."""
        return self._store.rotation.whole_since

    async def mark(self) -> str:
        """The number and hash of the newest line, once all so far is on disk. Raises Refusal."""
        await self.durable()
        return self._store.last_line

    def require(self) -> None:
        """Raises Refusal while the trail is failing."""
        if failure := self.failure:
            raise _unwritable(failure)

    def append(self, event: ev.Event, grant: Grant | None = None) -> None:
        """`grant` fills in the event's own `grant`, and is recorded once in each file that uses it."""
        stamp = self.clock()
        with self._lock:
            payer, kind = self._payers.payer(event), ev.kind_of(event)
            allowance = None
            if isinstance(event, ev.RateLimited) and payer != ROBOT:
                allowance = self._allowances.of(payer, kind, stamp[1])
                if not allowance.has_room():
                    if not isinstance(event, ev.StopAsked):
                        event = replace(event, args={})
                    allowance.count(self.scrubber.event(event), stamp[1])
                    return
            item = self._item(stamp, self.scrubber.event(event), grant)._replace(share=share_of(event, payer))
            if allowance:
                allowance.spend(len(item.event) + sum(len(context) for _, context in item.needs))
            else:
                self._allowances.earn(payer, len(item.event))
            self._put(item)
        if item.state:
            self._wake.set()

    def reloaded(self, ceiling: Grant, local_grant: Grant | None) -> None:
        event = ev.Reloaded(self.scrubber.grant(ceiling), local_grant and self.scrubber.grant(local_grant))
        item = Item(self.clock(), _encode(event), ceiling=event.ceiling)
        with self._lock:
            # Never dropped: all that follows is judged by it.
            self._take(item)
        self._wake.set()

    def since(self, count: int) -> tuple[int, list[Item]]:
        """How many events there have been, and those after the first `count` that are still remembered."""
        with self._lock:
            missed = min(self._appended - count, len(self._latest))
            return self._appended, list(islice(reversed(self._latest), missed))[::-1]

    async def durable(self) -> None:
        """Returns once everything appended so far is on disk. Raises Refusal if it cannot be, in time."""
        waiter = self._waiter()
        try:
            async with asyncio.timeout(self._timeout_s):
                written = waiter.result() if waiter.done() else await asyncio.wrap_future(waiter)
        except TimeoutError:
            written = False
        if not written:
            raise _unwritable(self.failure or "the disk is not answering")

    def flush(self, timeout_s: float = 30.0) -> bool:
        """`durable` for code that may block."""
        try:
            return self._waiter().result(timeout_s)
        except TimeoutError:
            return False

    def close(self, timeout_s: float | None = None) -> bool:
        """Write what is left and sign it. Blocks, and says whether that worked."""
        self._closing = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(timeout_s or self._timeout_s)
        return not (self._thread.is_alive() or self._error or self._queue)

    def _item(self, stamp: Stamp, event: ev.Event, grant: Grant | None) -> Item:
        needs: tuple[Context, ...] = ()
        if grant is not None:
            needs = (self._grant(grant),)
            event = replace(event, grant=needs[0][0])
        name = ""
        if isinstance(event, ev.Decision):
            name = f"action {event.action}"
        elif isinstance(event, ev.ApprovalChanged) and event.change == "approved":
            name = f"approval {event.id}"
        encoded = _encode(event)
        if name:
            self._referred[name] = (*needs, (name, b'{"type":"carried","event":%b}' % encoded))
        if isinstance(event, ev.Decision | ev.Called | ev.Paid) and event.approval:
            needs += self._referred.get(f"approval {event.approval}", ())
        elif isinstance(event, ev.Streamed) and not event.closed:
            needs = self._referred.get(f"action {event.action}", ())
        elif isinstance(event, ev.Outcome | ev.Streamed):
            needs = self._referred.pop(f"action {event.action}", ())
        return Item(stamp, encoded, needs, name, event.state if isinstance(event, ev.StateChanged) else None)

    def _grant(self, grant: Grant) -> Context:
        # A grant cannot be hashed. Keeping it alive keeps its id its own.
        if id(grant) not in self._grants:
            clean = self.scrubber.grant(grant)
            encoded = _encode(clean)
            if len(encoded) > MAX_LINE_BYTES // 2:
                raise Refusal("trail.too_large", "The grant is too large to record. Use a smaller one.")
            digest = sha256(encoded).hexdigest()[:32]
            self._grants[id(grant)] = (grant, (digest, _encode(ev.Granted(digest, clean))))
        return self._grants[id(grant)][1]

    def _put(self, item: Item) -> None:
        """The robot's own events have room of their own, so that no caller's can crowd out a stop."""
        if not (self._lost or self._waiting_bytes > MAX_WAITING_BYTES):
            self._take(item)
        elif item.share == ROBOT and self._waiting_bytes <= 2 * MAX_WAITING_BYTES:
            self._tell_lost()
            self._take(item)
        else:
            self._lost += 1

    def _tell_lost(self) -> None:
        lost, self._lost = self._lost, 0
        if lost:
            self._take(Item(self.clock(), _encode(ev.Lost(lost))))

    def _take(self, item: Item) -> None:
        self._queue.append(item)
        self._latest.append(item)
        self._appended += 1
        self._waiting_bytes += len(item.event)

    def _waiter(self) -> Future[bool]:
        waiter: Future[bool] = Future()
        with self._lock:
            if self.failure or self._written == self._appended:
                waiter.set_result(not self.failure)
            else:
                self._waiters.append((self._appended, waiter))
                self._wake.set()
        return waiter

    def _run(self) -> None:
        signed_s, closing = self.clock()[1], False
        while not closing:
            self._wake.wait(_WRITE_EVERY_S)
            self._wake.clear()
            closing, now = self._closing, self.clock()
            signed_s = signed_s if self._store.unsigned else now[1]
            due = now[1] - signed_s >= SIGN_EVERY_S
            try:
                self._summarise(now, closing)
                while self._write("close" if closing else "periodic" if due else None):
                    if not closing:
                        self._wake.set()
                        break
            except Exception as error:  # whatever it was, waiters must hear and motion must be refused
                why = getattr(error, "strerror", None) or repr(error)
                if why != self._error:
                    _log.error("The trail cannot be written: %s. New motion is refused until it can.", why)
                with self._lock:
                    self._error = why
                    self._answer(self._appended, False)
            finally:
                self._busy_since_s = None
        self._store.close()

    def _summarise(self, now: Stamp, closing: bool) -> None:
        with self._lock:
            for payer, allowance in self._allowances.each():
                if summary := allowance.summary(now[1], closing):
                    item = Item(now, _encode(summary), share=share_of(summary, payer))
                    allowance.spend(len(item.event))
                    self._put(item)

    def _write(self, sign: str | None) -> bool:
        """One group. True if more is waiting."""
        with self._lock:
            items = list(islice(self._queue, MAX_UNSIGNED))
        if not items and not self._error and not (sign and self._store.unsigned):
            return False
        self._busy_since_s = time.monotonic()
        count = self._store.write(items, self.clock(), sign)
        self._busy_since_s = None
        with self._lock:
            for _ in range(count):
                self._waiting_bytes -= len(self._queue.popleft().event)
            self._written += count
            if not self._queue:
                self._tell_lost()
            self._error = None
            self._answer(self._written, True)
            return bool(self._queue)

    def _answer(self, up_to: int, written: bool) -> None:
        while self._waiters and self._waiters[0][0] <= up_to:
            with suppress(InvalidStateError):
                self._waiters.popleft()[1].set_result(written)


def _unwritable(why: str) -> Refusal:
    return Refusal(
        "trail.unwritable",
        f"The trail cannot be written ({why}), so no new motion may start. Stopping still works. "
        "The operator must free space or mend the disk; the trail then resumes by itself.",
    )
