import asyncio
import base64
import errno
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from robotd.audit.verify import verify
from robotd.authority.keys import load_public_key, robot_key
from robotd.common.errors import Refusal, SetupError
from robotd.common.jws import key_id
from robotd.trail import events as ev
from robotd.trail import lines, store, writer
from tests.trail.kit import GRANT, KEY, PUBLIC, ROBOT, codes, events, mark, marks, opened


def written(folder, count, **options):
    trail = opened(folder, **options)
    for number in range(count):
        trail.append(mark(number))
    assert trail.close(30)
    return trail


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_key_is_private_and_never_silently_replaced(tmp_path):
    key, path = robot_key(tmp_path), tmp_path / "robot.key"
    assert path.stat().st_mode & 0o777 == 0o600
    assert robot_key(tmp_path).public_key() == key.public_key() == load_public_key(tmp_path / "robot.pub")
    robot_key(tmp_path / "other")
    for damage in (b"", path.read_bytes()[:50], (tmp_path / "other/robot.key").read_bytes()):
        path.write_bytes(damage)
        with pytest.raises(SetupError, match="backup"):
            robot_key(tmp_path)
        assert path.read_bytes() == damage
    path.unlink()
    with pytest.raises(SetupError, match="missing"):
        robot_key(tmp_path)


def test_the_fingerprint_matches_rfc_8037():
    raw = base64.urlsafe_b64decode("11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo=")
    assert key_id(Ed25519PublicKey.from_public_bytes(raw)) == "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k"


def test_a_power_cut_at_every_byte_keeps_every_whole_line(tmp_path, no_sync):
    written(tmp_path / "whole", 5, file_bytes=1800)
    *earlier, last = lines.segments(tmp_path / "whole")
    assert earlier
    data, folder = last.read_bytes(), tmp_path / "cut"
    kept = marks(tmp_path / "whole")[: -data.count(b'"mark"')]
    for size in range(len(data) + 1):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for path in earlier:
            os.link(path, folder / path.name)
        (folder / last.name).write_bytes(data[:size] + bytes(size % 2 * (len(data) - size)))
        files = store.TrailFiles(folder, KEY, ev.Started("0", ROBOT, GRANT), 1 << 20, 1800)
        assert files.write([store.Item((0, 0), b'{"type":"lost","count":0}')], (0, 0), "close") == 1
        files.close()
        whole = data[: data.rfind(b"\n", 0, size) + 1].count(b'"mark"')
        assert marks(folder) == list(range(len(kept) + whole)), size
        assert verify(folder, PUBLIC).ok, size


def test_a_sector_that_never_landed_is_cut_off_with_what_follows(tmp_path):
    written(tmp_path, 40)
    [path] = lines.segments(tmp_path)
    data = path.read_bytes()
    at = (len(data) // 512 - 3) * 512
    path.write_bytes(data[:at] + bytes(512) + data[at + 512 :])
    assert verify(tmp_path).torn_bytes
    written(tmp_path, 0)
    verdict = verify(tmp_path, PUBLIC)
    assert verdict.ok and not verdict.torn_bytes
    assert verdict.adopted == len(marks(tmp_path)) + 1 > 20
    assert events(tmp_path, ev.Recovered)[0].torn_bytes > 1536


def test_a_restart_keeps_an_edit_as_evidence_and_carries_on(tmp_path):
    written(tmp_path, 5)
    [path] = lines.segments(tmp_path)
    path.write_bytes(edited := path.read_bytes().replace(b'{"n":2}', b'{"n":7}'))
    written(tmp_path, 1)
    assert path.read_bytes() == edited
    assert marks(tmp_path) == [0, 1, 7, 3, 4, 0]
    assert [finding.code for finding in verify(tmp_path).problems.first] == ["trail.edited"]


def test_a_new_key_retires_the_old_trail(tmp_path):
    written(tmp_path / "trail", 2)
    written(tmp_path / "trail", 1, key=(key := Ed25519PrivateKey.generate()))
    assert verify(tmp_path / "trail", key.public_key()).ok
    assert verify(tmp_path / "trail.retired-1", PUBLIC).ok


def test_rotation_keeps_to_the_cap_and_a_deleted_file_shows(tmp_path):
    written(tmp_path, 12_000, cap_bytes=1 << 20)
    files = lines.segments(tmp_path)
    assert 0.7 < sum(path.stat().st_size for path in files) / (1 << 20) <= 1
    assert marks(tmp_path)[0] > 0 and marks(tmp_path)[-1] == 11_999
    assert verify(tmp_path, PUBLIC).ok and all(verify(path, PUBLIC).ok for path in files)
    for path in (files[0], files[3]):
        data = path.read_bytes()
        path.unlink()
        assert codes(verify(tmp_path, PUBLIC).problems) >= {"trail.gap"}
        path.write_bytes(data)


@pytest.mark.parametrize("call", ["pwrite", "fdatasync", "fsync"])
def test_a_full_disk_is_seen_loses_nothing_and_mends_itself(tmp_path, monkeypatch, call):
    trail, real = opened(tmp_path, file_bytes=5000), getattr(os, call)
    assert trail.flush()

    def full(descriptor, *args):
        if args:
            real(descriptor, args[0][:37], args[1])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, call, full)
        for number in range(50):
            trail.append(mark(number))
        with pytest.raises(Refusal, match=r"trail\.unwritable.*No space left"):
            asyncio.run(trail.durable())
        with pytest.raises(Refusal):
            trail.require()
    until(lambda: trail.failure is None)
    assert trail.close(30)
    assert marks(tmp_path) == list(range(50)) and verify(tmp_path, PUBLIC).ok


def test_a_hung_disk_times_out_and_what_overflows_is_counted(tmp_path, monkeypatch):
    answer = threading.Event()
    monkeypatch.setattr(os, "fdatasync", lambda _: answer.wait(60))
    monkeypatch.setattr(writer, "MAX_WAITING_BYTES", 5000)
    trail = opened(tmp_path, timeout_s=0.05)
    with pytest.raises(Refusal, match="not answering"):
        asyncio.run(trail.durable())
    for number in range(500):
        trail.append(mark(number))
    assert trail.failure
    answer.set()
    until(lambda: trail.failure is None)
    assert trail.close(30)
    verdict = verify(tmp_path, PUBLIC)
    assert verdict.ok and 0 < verdict.lost == 500 - len(marks(tmp_path))


def test_durable_waits_for_the_sync_and_shares_it(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fdatasync", lambda _: synced.append(set(marks(tmp_path))))
    trail = opened(tmp_path, timeout_s=30)

    async def one(number):
        trail.append(mark(number))
        await trail.durable()
        assert number in synced[-1]

    async def many():
        await asyncio.gather(*map(one, range(200)))

    asyncio.run(many())
    assert len(synced) < 100 and trail.close()


def test_a_second_writer_waits_and_a_deleted_trail_begins_again(tmp_path):
    first = opened(tmp_path / "trail")
    assert first.flush()
    second = opened(tmp_path / "trail")
    assert not second.flush() and "another robotd" in second.failure
    assert first.close(30)
    until(second.flush)
    shutil.rmtree(tmp_path / "trail")
    second.append(mark(1))
    until(second.flush)
    assert second.close(30) and marks(tmp_path / "trail") == [1] and verify(tmp_path / "trail").ok


def test_a_stop_is_signed_at_once_and_the_rest_in_time(tmp_path):
    now = [0.0]
    trail = opened(tmp_path, clock=lambda: (0.0, now[0]))
    trail.append(ev.StateChanged("stopped", "estop"))
    assert trail.flush() and verify(tmp_path, PUBLIC, trail.checkpoint).unsigned == 0
    trail.append(mark(0))
    assert trail.flush() and verify(tmp_path).unsigned == 1
    now[0] += writer.SIGN_EVERY_S
    until(lambda: verify(tmp_path).unsigned == 0)
    assert trail.close(30)


def test_a_month_of_flooding_pushes_nothing_out_and_is_counted(tmp_path, no_sync):
    now = [0.0]
    trail = opened(tmp_path, cap_bytes=1 << 20, clock=lambda: (0.0, now[0]))
    trail.append(mark(0))
    for hour in range(720):
        now[0] += 3600
        for number in range(5):
            who = f"caller {hour} {number}"
            trail.append(ev.Refused(who, "move_arm", "grant.skill", "no " * 500, {"x": "y " * 500}))
            trail.append(ev.Called(ev.Actor(who), "", "observe"), GRANT)
            trail.append(ev.StopAsked(who))
        trail.append(ev.Lost(0)) if hour % 24 == 0 else None
        assert trail.flush()
    assert trail.close(30)
    assert sum(path.stat().st_size for path in lines.segments(tmp_path)) < (1 << 20) / 8
    counted = sum(it.others + sum(row[3] for row in it.rows) for it in events(tmp_path, ev.Summary))
    assert counted + len(events(tmp_path, ev.RateLimited)) == 720 * 15
    assert marks(tmp_path) == [0] and verify(tmp_path, PUBLIC).ok


def test_secrets_and_media_stay_out_and_text_stays_text(tmp_path):
    image = base64.b64encode(random.Random(1).randbytes(3000)).decode()
    secrets = ["robotd_" + "k" * 20, "eyJhbGciOiJFZERTQSJ9.eyJzdWIiOjF9.c2ln", "my own password", image[:60]]
    trail = opened(tmp_path, secrets=["my own password"])
    nested = {"n": []}
    nested["n"].append(nested)
    for text in (*secrets, image, '"}}\n\x1b[2J\u2028\ud800', "word " * 100_000):
        args = {"text": f"see {text}", text: 1, "list": [text], "nan": float("nan"), "nested": nested}
        trail.append(ev.Refused(text, text, "code", text, args))
    trail.append(ev.Operated("x", {"api_key": "hunter2", "frame": [77] * 99, "raw": b"\xff\xd8", "x": 0.25}))
    assert trail.close(30)
    data = lines.segments(tmp_path)[0].read_text()
    assert not any(secret in data for secret in [*secrets, "hunter2", "77,77", "\x1b", "\u2028"])
    assert len(events(tmp_path, ev.Refused)) == 7 and '"x":0.25' in data
    assert max(map(len, data.splitlines())) < 4000 and verify(tmp_path).ok


_WRITER = """
import itertools, os, random, signal, sys, time
from pathlib import Path
from tests.trail.kit import mark, opened

for life in range(int(sys.argv[2])):
    if (child := os.fork()) == 0:
        trail = opened(Path(sys.argv[1]), file_bytes=20_000)
        for number in itertools.count(life * 10**6):
            trail.append(mark(number))
            if number % 3 == 0 and trail.flush():
                os.write(1, b"%d\\n" % number)
    time.sleep(random.Random(life).uniform(0.002, 0.06))
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
"""


def test_sigkill_during_writes_loses_nothing_acknowledged(tmp_path):
    command = [sys.executable, "-c", _WRITER, tmp_path, os.environ.get("TRAIL_KILLS", "40")]
    root = Path(__file__).parents[2]
    acknowledged = set(
        map(int, subprocess.run(command, cwd=root, capture_output=True, check=True).stdout.split())
    )
    kept = marks(tmp_path)
    assert acknowledged and acknowledged <= set(kept) and kept == sorted(set(kept))
    assert verify(tmp_path, PUBLIC).ok
