"""Many local clients of a daemon on this computer: `python -m campaigns.faults.crowd PORT MANNER`.

It prints a line once all are at work. When its input ends, it prints how often each status came back.
"""

import collections
import contextlib
import json
import re
import resource
import selectors
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

from robotd.common.processes import IMPORT_ROOT

_OBSERVE = b"POST /skill/observe HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n"
_SCHEMA = b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n"
_STREAM = (
    b"GET /stream HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
_STATUS = re.compile(rb"HTTP/1\.1 (\d{3})")


class Group(NamedTuple):
    clients: int
    request: bytes
    reads: bool  # and asks again after each reply


MANNERS = {
    "many": [Group(500, _OBSERVE, True)],
    "throng": [Group(2000, _OBSERVE, True)],
    "slow": [Group(16, _STREAM, False), Group(8, _SCHEMA * 10, False), Group(30, _OBSERVE[:-9], False)],
    "flood": [Group(32, _OBSERVE * 50, True)],
}


@contextlib.contextmanager
def crowd(port: int, manner: str) -> Iterator[dict[str, int]]:
    """The dictionary is filled, with a count for each status, when the block ends."""
    statuses: dict[str, int] = {}
    command = [sys.executable, "-m", __name__, str(port), manner]
    with subprocess.Popen(command, cwd=IMPORT_ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield statuses
            statuses |= json.loads(process.communicate(timeout=20)[0])
        finally:
            process.kill()


def main(port: int, manner: str) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
    waiting, clients = selectors.DefaultSelector(), []
    waiting.register(sys.stdin, selectors.EVENT_READ)
    for group in MANNERS[manner]:
        for _ in range(group.clients):
            clients.append(client := socket.socket())
            if not group.reads:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            client.connect(("127.0.0.1", port))
            client.sendall(group.request)
            client.setblocking(False)
            if group.reads:
                waiting.register(client, selectors.EVENT_READ, client)
    print("at work", flush=True)
    statuses: collections.Counter[str] = collections.Counter()
    while True:
        for key, _ in waiting.select():
            if key.data is None:
                print(json.dumps(statuses))
                return
            try:
                if not (data := key.data.recv(1 << 16)):
                    raise ConnectionError
                found = [status.decode() for status in _STATUS.findall(data)]
                statuses.update(found)
                key.data.send(_OBSERVE * len(found))
            except OSError:
                waiting.unregister(key.data)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
