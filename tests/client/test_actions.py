"""The client's own WebSocket framing, against a library's server."""

import json
import threading
from contextlib import contextmanager, suppress

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from robotd.client import Client, Unreachable, actions


@contextmanager
def streaming(answer):
    """`answer` is given the connection and the number of each frame but the one that opens the stream."""

    def handle(connection):
        with suppress(ConnectionClosed):
            for frame in connection:
                if (seq := json.loads(frame)["seq"]) == 1:
                    connection.send(accepted(""))
                else:
                    answer(connection, seq)

    with serve(handle, "127.0.0.1", 0, close_timeout=0.1) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with Client(f"http://127.0.0.1:{server.socket.getsockname()[1]}") as robot, robot.stream() as stream:
            yield stream


def accepted(detail):
    return json.dumps({"outcome": "accepted", "detail": detail}, ensure_ascii=False)


@pytest.mark.parametrize("size", [125, 126, 65535, 65536, 1 << 20])
def test_a_reply_of_any_size_is_read(size):
    detail = "x" * (size - len(accepted("")))
    with streaming(lambda connection, _: connection.send(accepted(detail))) as stream:
        assert [stream.send({}).detail for _ in range(2)] == [detail] * 2


def test_fragments_are_joined_past_pings_and_in_the_middle_of_a_character():
    detail, pongs = "é" * 40_000, []

    def answer(connection, _):
        def fragments():
            data = accepted(detail).encode()
            cut = data.index("é".encode()) + 1
            yield data[:cut]
            pongs.append(connection.ping())
            connection.pong()
            yield from (b"", data[cut:])

        connection.send(fragments(), text=True)

    with streaming(answer) as stream:
        assert [stream.send({}).detail for _ in range(2)] == [detail] * 2
        assert pongs[0].wait(10)


@pytest.mark.parametrize(
    "reply",
    [accepted("x" * 1000), [accepted(""), " " * 600, " " * 600], accepted("").encode(), "[]"],
    ids=["large", "large in parts", "binary", "a list"],
)
def test_a_reply_that_is_too_large_or_not_robotds_ends_the_stream(reply, monkeypatch):
    monkeypatch.setattr(actions, "MAX_REPLY_BYTES", 1000)
    with streaming(lambda connection, _: connection.send(reply)) as stream, pytest.raises(Unreachable):
        stream.send({})
