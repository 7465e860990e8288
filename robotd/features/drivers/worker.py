"""The process that runs one driver. Standard library only. Messages are lines of JSON.

The gateway trusts none of this: it is here so that an honest driver need not think about threads and stops.
"""

import importlib.util
import json
import os
import resource
import select
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from robotd.common import confinement
from robotd.driver import Call, Driver, Outcome, Quote, Refused, Stopped, Why

MAX_MESSAGE_BYTES = 1 << 16  # a choice: readings are numbers and short text, never pictures
_NICENESS = 10
_LARGEST_FILE_BYTES = 256 << 20

Json = dict[str, Any]


def packed(message: Json) -> bytes:
    return json.dumps(message, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def work(channel: socket.socket, setup: Json, folder: Path) -> NoReturn:
    try:
        confined = _confine(setup, folder)
        driver = _load(setup, folder)
        driver.open()
        _Worker(channel, driver, setup).serve(confined)
        os._exit(0)
    except BaseException as error:
        with suppress(OSError):
            channel.sendall(packed({"type": "broken", "detail": _blame(error)}))
    os._exit(1)


def _confine(setup: Json, folder: Path) -> bool:
    os.setsid()
    confinement.step_back()
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, _NICENESS)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_FSIZE, (_LARGEST_FILE_BYTES, _LARGEST_FILE_BYTES))
    os.environ |= {"HOME": str(folder), "TMPDIR": str(folder / "tmp")}
    os.chdir(folder)
    if setup["sandboxed"]:
        from robotd.features.drivers import sandbox

        if not sandbox.enter(Path(setup["code"]).parent, folder):
            raise Refused("driver.invalid", "This machine has no sandbox, so none of it was run.")
        return True
    private, own = [Path(path).resolve() for path in setup["private"]], Path(setup["code"]).parent.resolve()
    # Its folder may lie in a closed one. If it holds a secret instead, only its code is opened.
    readable = [Path(setup["code"]) if any(path.is_relative_to(own) for path in private) else own]
    confined = confinement.confine(
        private, readable, folder, setup["network"], devices=setup["devices"], closed_port=setup["own_port"]
    )
    if not (confined or setup["own_unit"] or setup["allow_unconfined"]):
        raise Refused(
            "driver.invalid",
            "It was not run, since neither Landlock nor user namespaces can confine it here. Run it as "
            f"another user, by `socket`, or accept that with `drivers.{setup['name']}.allow_unconfined`.",
        )
    return confined or bool(setup["own_unit"])


def _load(setup: Json, folder: Path) -> Driver:
    path = Path(setup["code"])
    sys.path.append(str(path.parent))
    spec = importlib.util.spec_from_file_location("driver", path)
    assert spec and spec.loader
    sys.modules["driver"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    kinds = {
        it
        for it in vars(module).values()
        if isinstance(it, type) and issubclass(it, Driver) and it.__module__ == "driver"
    }
    if len(kinds) != 1:
        raise Refused("driver.invalid", f"driver.py defines {len(kinds)} subclasses of Driver. Define one.")
    kind = kinds.pop()
    missing = ["stop"] if kind.stop is Driver.stop else []
    if kind.perform is Driver.perform:
        missing += [name for name in setup["skills"] if not callable(getattr(kind, name, None))]
    if missing:
        raise Refused("driver.invalid", f"{kind.__name__} has no method `{missing[0]}`. Add it.")
    driver = kind()
    driver.config, driver.mock, driver.skills = setup["config"], setup["mock"], setup["skills"]
    driver.folder = folder
    return driver


def _blame(error: BaseException) -> str:
    if isinstance(error, Refused):
        return str(error.detail)[:2000]
    traceback.print_exc()
    return f"{type(error).__name__}: {error}"[:2000]


class _Worker:
    def __init__(self, channel: socket.socket, driver: Driver, setup: Json) -> None:
        self._channel, self._driver, self._silence_s = channel, driver, setup["silence_s"]
        self._sending, self._stopping = threading.Lock(), threading.Lock()
        self._unstopped = False
        self._holding: list[str] = []  # as the gateway was last told
        self._calls: dict[int, Call] = {}
        self._action: tuple[Call, threading.Thread] | None = None

    def serve(self, confined: bool) -> None:
        woken, wake = socket.socketpair()
        signal.signal(signal.SIGTERM, lambda *_: wake.send(b"."))
        self._tell({"type": "opened", "confined": confined, "pid": os.getpid()})
        rest, silent = b"", False
        with suppress(OSError):
            while woken not in (ready := select.select([self._channel, woken], (), (), self._silence_s)[0]):
                if not ready:
                    if not silent:
                        self._stop("shutdown", None)
                    silent = True
                    continue
                if not (data := self._channel.recv(1 << 20)):
                    break
                *lines, rest = (rest + data).split(b"\n")
                silent = False
                self._obey([json.loads(line) for line in lines])
        self._stop("shutdown", None).join()
        self._driver.close()
        if self._unstopped:
            os._exit(1)

    def _obey(self, orders: list[Json]) -> None:
        for index, order in enumerate(orders):
            kind, id = order["type"], order.get("id", 0)
            if kind == "stop":
                self._stop(order["why"], id)
            elif kind == "act" and any(later["type"] == "stop" for later in orders[index:]):
                self._tell({"type": "answer", "id": id, "outcome": "unbegun"})
            elif kind in ("read", "check", "act", "shutoff"):
                self._begin(kind, id, order)
            elif kind == "ping" and list(self._driver.holding()) != self._holding:
                self._tell({"type": "held"})
            elif kind == "cancel" and (call := self._calls.get(id)):
                call._end()
            elif kind == "reply" and (call := self._calls.get(id)):
                call._replies.put(order["reply"])

    def _begin(self, kind: str, id: int, order: Json) -> None:
        def ask(skill: str, args: Json) -> None:
            self._tell({"type": "step", "id": id, "skill": skill, "args": args})

        options = self._driver.skills[order["skill"]]["options"]
        quoted = order["cents"], order.get("measured", {})
        call = Call(order["skill"], order["args"], order["limits"], options, *quoted, ask)
        thread = threading.Thread(target=self._run, args=(kind, id, call), daemon=True)
        self._calls[id] = call
        if kind == "act":
            self._action = call, thread
        thread.start()

    def _run(self, kind: str, id: int, call: Call) -> None:
        head = {"type": "answer", "id": id}
        try:
            answer = _answer(self._driver, kind, call)
            # A thread that the call has left behind may take no more steps.
            call._end()
            self._tell(head | answer)
        except BaseException as error:
            call._end()
            self._tell(head | {"outcome": "failed", "detail": _blame(error)})
        finally:
            del self._calls[id]

    def _stop(self, why: Why, id: int | None) -> threading.Thread:
        action = self._action if self._action and self._action[1].is_alive() else None
        if action:
            action[0]._end()

        def attempt() -> bool:
            try:
                self._driver.stop(why)
            except Refused:
                return False
            return True

        def stop() -> None:
            try:
                with self._stopping:
                    safe = attempt()
                    if action:
                        # Its last command may have crossed the stop on the way to the device.
                        action[1].join()
                        safe = attempt()
            except BaseException as error:
                self._unstopped = True
                self._tell({"type": "broken", "detail": f"Its `stop` failed. {_blame(error)}"})
            else:
                if id is not None:
                    self._tell({"type": "stopped", "id": id, "safe": safe})

        thread = threading.Thread(target=stop, daemon=True)
        thread.start()
        return thread

    def _tell(self, message: Json) -> None:
        with self._sending:
            if holding := list(self._driver.holding()):
                message = message | {"holding": holding}
            if (size := len(data := packed(message))) > MAX_MESSAGE_BYTES:
                raise ValueError(f"a reply or a step may take {MAX_MESSAGE_BYTES} bytes, and this is {size}")
            self._holding = holding
            with suppress(OSError):
                self._channel.sendall(data, socket.MSG_NOSIGNAL)


def _answer(driver: Driver, kind: str, call: Call) -> Json:
    try:
        call.wait()
        result = (driver.check(call) or Quote()) if kind == "check" else driver.perform(call)
    except Refused as no:
        return {"outcome": "refused", "code": no.code, "detail": no.detail, "fields": no.fields}
    except Stopped:
        return {"outcome": "stopped"}
    if kind == "check" and isinstance(result, Quote):
        if type(result.cents) is not int or result.cents < 0:
            raise TypeError(f"a price is a whole number of cents, 0 or more, and not {result.cents!r}")
        said = {"detail": result.detail, "fields": result.fields, "measured": result.measured}
        return {"outcome": "quoted", "cents": result.cents} | said
    if kind in ("act", "shutoff") and isinstance(result, Outcome):
        fields = dict(result.fields)
        return {"outcome": result.outcome, "code": result.code, "detail": result.detail, "fields": fields}
    if kind == "read" and isinstance(result, Mapping):
        return {"outcome": "read", "fields": dict(result)}
    wanted = {"check": "a Quote or None", "read": "a dict"}.get(kind, "reached(...) or stalled(...)")
    raise TypeError(f"{call.skill} returned {type(result).__name__}. Return {wanted}")
