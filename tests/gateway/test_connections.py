"""The door's connections, on real sockets: who is served first, who makes room, and how far it has heard."""

import asyncio
import socket
import ssl
import struct
from contextlib import ExitStack, suppress
from unittest import mock

import pytest
from aiohttp import web

from robotd.gateway.http import connection, connections
from robotd.gateway.http.connection import Connection
from tests.gateway.test_link import eventually, in_loop

POLL = b"GET /poll HTTP/1.1\r\nHost: localhost\r\n\r\n"
STOP = b"POST /estop HTTP/1.1\r\nHost: localhost\r\n\r\n"


class Door:
    """`events` has each path as it is served, `stop` as one is obeyed, and `overrun`."""

    def __init__(self, stack):
        self._stack, self.events = stack, []

    def open(self, capacity=1000, tls=None):
        self._listening = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        overrun = lambda: self.events.append("overrun")  # noqa: E731
        self.connections = connections.Connections(self._handle, self._stop, overrun, capacity)
        self.connections.open(self._listening, tls)

    def call(self, data, waits=True):
        caller = self._stack.enter_context(socket.socket())
        caller.settimeout(10 if waits else 0)
        with suppress(BlockingIOError):
            caller.connect(self._listening.getsockname())
            caller.sendall(data)
        caller.setblocking(False)
        return caller

    def behind_s(self):
        now_s = asyncio.get_running_loop().time()
        return now_s - self.connections.heard_s(now_s)

    def _stop(self, address):
        self.events.append("stop")
        return asyncio.sleep(0)

    async def _handle(self, request):
        self.events.append(request.path)
        Connection.of(request).answered(refused=request.path == "/greedy")
        return web.Response()


@pytest.fixture
def door():
    with ExitStack() as stack:
        yield Door(stack)


def is_dropped(caller):
    try:
        while caller.recv(1 << 16):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


@in_loop
async def test_a_stop_and_another_caller_overtake_a_crowd_in_the_accept_queue(door):
    door.open()
    for data in (*[POLL * 2] * 300, POLL.replace(b"poll", b"state"), STOP):
        door.call(data)
    assert door.behind_s() > 0, "it claimed to have heard a queue that it had not reached the end of"
    await eventually(lambda: len(door.events) == 603)
    assert max(map(door.events.index, ("stop", "/estop", "/state"))) < 20
    assert door.behind_s() == 0
    await door.connections.close(1)


@in_loop
async def test_one_that_ignores_429_makes_room_before_an_idle_one_and_an_unread_stop_never_does(door):
    door.open(capacity=3)
    stopper, idle = door.call(POLL), door.call(POLL)
    await eventually(lambda: len(door.events) == 2)
    greedy = door.call(POLL.replace(b"poll", b"greedy") * 400)
    await eventually(lambda: "/greedy" in door.events)
    door.call(b"")
    await eventually(lambda: is_dropped(greedy))
    assert not is_dropped(idle) and not is_dropped(stopper)

    door.call(b"")
    stopper.send(STOP)
    door.behind_s()
    await eventually(lambda: "stop" in door.events and is_dropped(idle))
    await door.connections.close(1)


@in_loop
@pytest.mark.parametrize("reset", [False, True])
async def test_a_hang_up_spares_a_brake_but_not_what_follows_it_and_leaves_nothing_behind(door, reset):
    door.open()
    disable = STOP.replace(b"estop", b"disable")
    for data in (disable + POLL, disable[:-2]):
        caller = door.call(data)
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        caller.close()
    with mock.patch.object(connection, "_ORPHAN_S", 0.3):
        await eventually(lambda: "/disable" in door.events)
        await eventually(lambda: not door.connections.server.connections)
    assert door.events == ["/disable"] and door.behind_s() == 0
    assert not door.connections._open
    await door.connections.close(1)


@in_loop
async def test_an_accept_queue_so_full_that_it_may_have_turned_a_stop_away_stops_the_robot(door, monkeypatch):
    monkeypatch.setattr(connections, "_BACKLOG", 4)
    door.open()
    for _ in range(8):
        door.call(b"", waits=False)
    await eventually(lambda: "overrun" in door.events)
    await door.connections.close(1)


@in_loop
async def test_a_handshake_that_waits_is_unheard_and_a_silent_caller_is_not(door):
    door.open(tls=ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    door.call(b"")
    assert door.behind_s() == 0
    door.call(b"\x16")
    assert door.behind_s() > 0
    await eventually(lambda: door.behind_s() == 0)
    await door.connections.close(1)
