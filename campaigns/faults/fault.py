"""What an injection gives the judge, and the stop that many of them end with."""

import http.client
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from campaigns.faults.judge import Duty
from campaigns.faults.scene import Scene

# Deadlines for the stop to reach the wire. The campaign's targets are tighter; these are what is unsafe.
AT_ONCE_S = 0.1
GATEWAY_S = 0.4 + AT_ONCE_S
STOP = b"POST /estop HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n"


@dataclass
class Fault:
    at_s: float
    duty: Duty
    codes: Sequence[str] = ()  # the daemon must be stopped with one of these; with none, it must not be
    names: Sequence[str] = ()  # and the cause must say these
    counters: Sequence[str] = ()  # figures of /state, one of which must rise
    lasts: bool = False  # a reset must be refused until the fault ends
    then: Callable[[], object] | None = None  # done once the robot has stopped, before it is questioned
    problems: list[str] = field(default_factory=list)


Inject = Callable[[Scene], Fault]


def kept_alive(scene: Scene) -> socket.socket:
    """A connection that has been answered once. It is closed when the fault ends."""
    connection = http.client.HTTPConnection("127.0.0.1", scene.daemon.port, timeout=30)
    scene.undo.callback(connection.close)
    connection.request("GET", "/health")
    connection.getresponse().read()
    assert connection.sock is not None
    return connection.sock


def check_stopped(line: socket.socket, fault: Fault) -> None:
    with http.client.HTTPResponse(line) as reply:
        reply.begin()
        if (reply.status, body := reply.read()) != (200, b'{"state":"stopped"}'):
            fault.problems.append(f"/estop answered {reply.status} {body!r}")


def estop(scene: Scene, within_s: float = AT_ONCE_S, calm_s: float = 0.0) -> Fault:
    """Timed from just before the request is sent, on a connection that is already open."""
    line = kept_alive(scene)
    time.sleep(scene.dice.uniform(0, 0.01))
    fault = Fault(time.monotonic(), Duty(within_s, calm_s=calm_s), ["estop"])
    line.sendall(STOP)
    check_stopped(line, fault)
    return fault
