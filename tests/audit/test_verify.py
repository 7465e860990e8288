import hashlib
import json
import os

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from robotd.audit.verify import verify
from robotd.trail import events as ev
from robotd.trail import lines
from tests.trail.kit import PUBLIC, codes, forge, mark, opened


@pytest.fixture
def honest(tmp_path):
    trail = opened(tmp_path / "trail")
    for number in range(3):
        trail.append(mark(number))
    assert trail.close(30)
    return lines.segments(tmp_path / "trail")[0], trail.checkpoint


def test_the_documented_recipe_checks_it_with_no_robotd(honest):
    previous, signatures = b"0" * 64, 0
    for line in honest[0].read_bytes().splitlines(True):
        entry, body = json.loads(line), line[75:]
        assert entry["hash"] == hashlib.sha256(previous + body).hexdigest()
        if signature := entry["event"].get("signature"):
            PUBLIC.verify(bytes.fromhex(signature), b"robotd trail checkpoint v1\0" + previous + body[:-132])
            signatures += 1
        previous = entry["hash"].encode()
    assert signatures == 2


def test_a_change_to_any_byte_is_found(honest):
    path, data = honest[0], honest[0].read_bytes()
    for at in range(len(data)):
        with path.open("r+b") as file:
            file.write(data[:at] + bytes([data[at] ^ 1 << at % 7]) + data[at + 1 :])
        assert not verify(path, referee=at % 9 == 0).ok, at


def test_truncation_at_any_byte_is_found_against_a_checkpoint(honest):
    (path, known), data = honest, honest[0].read_bytes()
    assert verify(path, PUBLIC, known).checkpoint_matched
    for size in reversed(range(len(data))):
        os.truncate(path, size)
        assert "trail.truncated" in codes(verify(path, PUBLIC, known, referee=False).problems), size


def test_any_line_dropped_repeated_or_swapped_is_found(honest):
    path, rows = honest[0], honest[0].read_bytes().splitlines(True)
    for i in range(len(rows) - 1):
        for middle in ([rows[i + 1]], [rows[i], rows[i], rows[i + 1]], [rows[i + 1], rows[i]]):
            path.write_bytes(b"".join(rows[:i] + middle + rows[i + 2 :]))
            assert codes(verify(path, PUBLIC).problems) & {"trail.gap", "trail.order"}, i


def test_rewriting_needs_the_key_and_even_then_a_checkpoint_finds_it(honest, tmp_path):
    (path, known), output, thief = honest, tmp_path / "forged", Ed25519PrivateKey.generate()

    def edit(event):
        return [mark(9) if event == mark(1) else event]

    def rekey(event):
        own = thief.public_key().public_bytes_raw().hex()
        return [replace(event, key=own)] if isinstance(event, ev.Segment) else edit(event)

    def strip(event):
        return [] if isinstance(event, ev.Checkpoint) else edit(event)

    for key, change in ((None, edit), (thief, edit), (None, strip)):
        assert codes(verify(forge(path, output, change, key)).problems) == {"trail.signature"}
    alone = verify(forge(path, output, rekey, thief))
    assert alone.ok and alone.key_from_trail
    assert codes(verify(output, PUBLIC).problems) == {"trail.key"}
    assert verify(forge(path, output, edit), PUBLIC).ok
    assert codes(verify(output, PUBLIC, known).problems) == {"trail.checkpoint"}


@pytest.mark.parametrize("data", [b"", b"\n", b"\xff" * 99, b"[" * 10**5 + b"\n", b"x" * 9_000_000], ids=len)
def test_what_is_no_trail_fails(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    assert not verify(tmp_path / "file").ok
