"""However a connection's bytes are cut up, a stop is heard once, and each request waits for its turn."""

from hypothesis import given
from hypothesis import strategies as st

from robotd.gateway.http.inbox import Inbox

MOVE = b'POST /skill/move_head HTTP/1.1\r\nVia: GET / HTTP/1.1\r\nContent-Length: 10\r\n\r\n{\r\n\r\n"a":1'
STOP = b"POST /estop/?now HTTP/1.1\r\n\r\n"
NEAR_MISS = b'POST /skill/estop HTTP/1.1\r\nContent-Length: 26\r\n\r\n"POST /estop HTTP/1.1\\r\\n"'
REQUESTS = (MOVE, STOP, NEAR_MISS)
STREAM = b"".join(REQUESTS)


@given(st.sets(st.integers(1, len(STREAM) - 1)))
def test_any_cuts(cuts):
    inbox, parsed, starts = Inbox(0.0), bytearray(), [0, *sorted(cuts)]
    pieces = zip(starts, [*starts[1:], len(STREAM)], strict=True)
    assert sum(inbox.put(STREAM[start:end], start) for start, end in pieces) == 1
    whole = b""
    for request in REQUESTS:
        inbox.pass_on(parsed.extend, turn=False)
        line_ends = len(whole) + request.index(b"\n")
        assert len(parsed) <= line_ends
        assert inbox.waiting().brakes == (request is STOP)
        inbox.pass_on(parsed.extend, turn=True)
        whole += request
        assert parsed.startswith(whole) and inbox.arrived_s == max(it for it in starts if it <= line_ends)
        inbox.busy = False
    assert (parsed, inbox.size, inbox.waiting()) == (STREAM, 0, None)
