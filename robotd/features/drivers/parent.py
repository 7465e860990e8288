"""The worker's parent, which runs none of a driver's code. Standard library only.

It rations the driver's output, weighs its memory, and in the end kills it with all that it started. It never
reads the socket after the first line: half closed means kill now, and closed means the gateway has gone.
"""

import ctypes
import fcntl
import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from robotd.features.drivers import worker

# All are choices.
MAX_THREADS = 128  # of all its processes: half of what the service may have
_LINES_PER_S, _LINES_IN_HAND, _LINE_CHARS = 2.0, 100.0, 400
_ROUND_S, _WEIGH_S, _CLOSE_S = 0.02, 0.5, 1.0
_PR_SET_CHILD_SUBREAPER = 36


def main() -> NoReturn:
    channel, setup = _connect()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _step_back()
    # A service has a state folder of its own, since the daemon's is closed to it.
    folder = Path(os.environ.get("STATE_DIRECTORY") or setup["folder"])
    lock = -1
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A dead gateway's worker may still have the device.
        fcntl.flock(lock := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
        shutil.rmtree(folder / "tmp", ignore_errors=True)
        (folder / "tmp").mkdir()
    output, into = os.pipe()
    if (pid := os.fork()) == 0:
        for fd in (1, 2):
            os.dup2(into, fd)
        for fd in {output, into, lock} - {-1}:
            os.close(fd)
        worker.work(channel, setup, folder)
    os.close(into)
    # systemd signals all of a service at once, and the device must be stopped before its driver ends.
    signal.signal(signal.SIGTERM, lambda *_: os.kill(pid, signal.SIGTERM))
    log = _Log(setup["name"], setup["secrets"], output)
    try:
        if excess := _watch(channel, pid, log, setup):
            with suppress(OSError):
                channel.send(worker.packed({"type": "broken", "detail": excess}), socket.MSG_DONTWAIT)
    finally:
        ended = _ended(pid)
        _kill_all(pid)
        log.relay()
        os._exit(0 if ended and (ended.si_code, ended.si_status) == (os.CLD_EXITED, 0) else 1)


def _connect() -> tuple[socket.socket, dict[str, Any]]:
    """From systemd comes a listening socket, and perhaps the wrong Python."""
    channel = socket.socket(fileno=os.dup(0))
    if len(sys.argv) > 1:
        with os.fdopen(int(sys.argv[1]), "rb") as handed:
            return channel, json.load(handed)
    if not channel.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        return channel, _first_line(channel)
    with channel as listener:
        listener.setblocking(True)
        channel, _ = listener.accept()
    setup = _first_line(channel)
    if python := setup["python"]:
        os.pwrite(fd := os.memfd_create("setup", 0), json.dumps(setup).encode(), 0)
        os.dup2(channel.fileno(), 0)
        os.execv(python, [python, "-u", str(Path(__file__).with_name("boot.py")), str(fd)])
    return channel, setup


def _first_line(channel: socket.socket) -> dict[str, Any]:
    """The gateway says nothing more until it is answered."""
    data = b""
    while not data.endswith(b"\n"):
        if not (more := channel.recv(1 << 16)):
            os._exit(0)
        data += more
    return dict(json.loads(data))


def _step_back() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, max(0, os.getpriority(os.PRIO_PROCESS, 0)))
    for limit in (resource.RLIMIT_RTPRIO, resource.RLIMIT_NICE):
        resource.setrlimit(limit, (0, 0))


def _watch(channel: socket.socket, pid: int, log: "_Log", setup: dict[str, Any]) -> str | None:
    """Until the worker must end. Says what it took too much of, if that is why."""
    # Not a pidfd, which conda's builds of Python lack.
    (woken, wake), events = os.pipe2(os.O_NONBLOCK), select.poll()
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    events.register(channel, select.POLLRDHUP)
    events.register(woken, select.POLLIN)
    events.register(log.fd, select.POLLIN)
    leave_s, weighed_s = float("inf"), time.monotonic()
    while time.monotonic() < leave_s and not _ended(pid):
        ready = dict(events.poll(1000 * _WEIGH_S))
        if woken in ready:
            os.read(woken, 1 << 12)
        if channel.fileno() in ready:
            if not ready[channel.fileno()] & select.POLLHUP:
                return None
            events.unregister(channel)
            leave_s = time.monotonic() + setup["stop_s"] + _CLOSE_S
        if log.fd in ready:
            if not log.relay():
                events.unregister(log.fd)
            time.sleep(_ROUND_S)  # a driver that floods waits for its own pipe
        if time.monotonic() - weighed_s >= _WEIGH_S:
            weighed_s = time.monotonic()
            family = _descendants(os.getpid())
            if sum(len(_threads(it)) for it in family) > MAX_THREADS:
                return f"It started over {MAX_THREADS} threads and processes."
            if sum(map(_resident_bytes, family)) > setup["memory_mib"] << 20:
                return f"It took over {setup['memory_mib']} MiB, which is its `memory_mib`."
    return None


def _descendants(pid: int) -> list[int]:
    found = [pid]
    for parent in found:
        for thread in _threads(parent):
            with suppress(OSError):
                found += map(int, (thread / "children").read_text().split())
    return found[1:]


def _threads(pid: int) -> list[Path]:
    try:
        return [*Path(f"/proc/{pid}/task").iterdir()]
    except OSError:
        return []


def _resident_bytes(pid: int) -> int:
    """Less what is backed by files, which the kernel can take back."""
    try:
        _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    except OSError:
        return 0
    return (resident - shared) * resource.getpagesize()


def _ended(worker_pid: int) -> "os.waitid_result | None":
    """Reaps orphans, but not the worker, whose id must stay its own until its group is killed."""
    while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if dead.si_pid == worker_pid:
            return dead
        os.waitpid(dead.si_pid, 0)
    return None


def _kill_all(worker_pid: int) -> None:
    """An orphan becomes our child, even one in a session of its own, so none is missed."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(ProcessLookupError):
        os.killpg(worker_pid, signal.SIGKILL)
    os.kill(worker_pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        while True:
            for pid in _descendants(os.getpid()):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            os.wait()


class _Log:
    def __init__(self, name: str, secrets: list[str], fd: int) -> None:
        os.set_blocking(fd, False)
        self.fd, self._name, self._secrets = fd, name, secrets
        self._rest, self._left, self._then_s, self._dropping = b"", _LINES_IN_HAND, time.monotonic(), False

    def relay(self) -> bool:
        """False once there can be no more."""
        try:
            data = os.read(self.fd, 1 << 16)
        except BlockingIOError:
            return True
        now_s = time.monotonic()
        self._left = min(_LINES_IN_HAND, self._left + (now_s - self._then_s) * _LINES_PER_S)
        *lines, rest = (self._rest + (data or b"\n")).split(b"\n")
        self._then_s, self._rest = now_s, rest[: 1 << 14]
        for line in filter(None, lines):
            if self._left < 1:
                if not self._dropping:
                    self._say("It prints too much, so most of its output is dropped.")
                self._dropping = True
                break
            self._left -= 1
            self._say(line.decode(errors="replace"))
        return bool(data)

    def _say(self, text: str) -> None:
        for secret in self._secrets:
            text = text.replace(secret, "[removed]")
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_LINE_CHARS])
        # A log that is not being read must not keep this process from killing.
        with suppress(OSError):
            if select.select((), [sys.stderr], (), 0)[1]:
                os.write(2, f"driver {self._name}: {shown}\n".encode())


if __name__ == "__main__":
    main()
