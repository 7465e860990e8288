import asyncio
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from robotd.authority import store, tokens
from robotd.authority.budgets import MOTION
from robotd.authority.identity import Unidentified
from tests.authority.desk import Desk, budgeted, refused

KILLS = int(os.environ.get("ROBOTD_KILLS", "12"))


def writer(job, folder, token):
    command = [sys.executable, "-m", "tests.authority.writer", job, str(folder), token]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, bufsize=1, **pipes)


def test_kills_during_writes_lose_nothing_that_was_acknowledged(tmp_path):
    rng, spent = random.Random(3), 0
    with Desk(tmp_path) as desk:
        spender = desk.issue(budgeted(max_commands=10**9))
    with writer("write", tmp_path, spender.token) as process:
        for _ in range(KILLS):
            process.stdin.write("\n")
            pid = int(process.stdout.readline().split()[1])
            heard = []
            try:
                for _ in range(rng.choice([0, 1, 5, 30])):
                    heard.append(process.stdout.readline().split())
                    assert heard[-1][0] != "ended"
                time.sleep(rng.random() * 0.01)
            finally:
                os.kill(pid, signal.SIGKILL)
            heard += [line.split() for line in iter(process.stdout.readline, "ended -\n")]
            with Desk(tmp_path) as desk:
                assert desk.store.warning is None
                acknowledged = spent + heard.count(["spent", "-"])
                spent = desk.budgets.spent(spender.id).commands
                assert acknowledged <= spent <= acknowledged + 2
                states = {info.id: info.state for info in desk.tokens.listing(desk.operator)}
                assert all(id in states for what, id in heard if what == "issued")
                assert all(states[id] == "revoked" for what, id in heard if what == "revoked")
                for id in {id for id in states if states[id] == "active"} - {spender.id}:
                    desk.revoke(id)
    assert spent > KILLS


def test_a_full_disk_refuses_spending_keeps_revoking_and_catches_up(tmp_path):
    with Desk(tmp_path) as desk:
        spender = desk.issue(budgeted(max_commands=9))
    with writer("fill", tmp_path, spender.token) as process:
        said = dict(line.split() for line in process.communicate("\n")[0].splitlines())
    with Desk(tmp_path) as desk:
        assert desk.tokens.show(desk.operator, said["revoked"]).state == "revoked"
        assert desk.budgets.spent(spender.id).commands == 1


def test_no_damage_revives_a_token_or_refills_a_budget(tmp_path):
    rng, voided = random.Random(5), 0
    with Desk(tmp_path / "live") as desk:
        spender, victim = desk.issue(budgeted(max_commands=1)), desk.issue()
        desk.restart()
        desk.charge(desk.who(spender.token), MOTION)
        desk.revoke(victim.id)
        # By another process, as closing a file here would drop SQLite's lock on it.
        subprocess.run(["cp", "-a", desk.folder, tmp_path / "cut"], check=True)
    cases = [("live", "authority.db"), ("cut", "authority.db"), ("cut", "authority.db-wal")]
    for trial in range(36):
        source, name = cases[trial % 3]
        folder = shutil.copytree(tmp_path / source, tmp_path / str(trial))
        data = bytearray((folder / name).read_bytes())
        at = rng.choice([at for at, byte in enumerate(data) if byte and not 60 <= at < 64])
        if trial < 3:
            (folder / name).unlink()
        else:
            data[at] ^= 1 << rng.randrange(8)
            (folder / name).write_bytes(data[: [0, at, None, None][trial % 4]])
        with Desk(folder) as desk:
            with pytest.raises(Unidentified):
                desk.who(victim.token)
            voided += bool(desk.store.warning)
            with refused("token.unknown" if desk.store.warning else "budget.commands"):
                desk.charge(desk.who(spender.token), MOTION)
            fresh = desk.issue().token
            desk.restart()
            assert desk.who(fresh) and desk.store.warning is None
    assert voided > 18


def test_an_older_copy_of_the_file_is_not_believed(desk):
    victim, path = desk.issue(), desk.folder / "authority.db"
    desk.close()
    older = path.read_bytes()
    desk.start()
    desk.revoke(victim.id)
    desk.close()
    path.write_bytes(older)
    desk.start()
    with refused("token.unknown"):
        desk.who(victim.token)


@pytest.mark.parametrize("pattern", ["authority.db", "authority.db-wal", "authority.*"])
def test_a_file_deleted_under_the_daemon_is_written_again(desk, pattern):
    kept, victim = desk.issue(), desk.issue()
    for path in desk.folder.glob(pattern):
        path.unlink()
    desk.revoke(victim.id)
    desk.restart()
    desk.who(kept.token)
    with refused("token.revoked"):
        desk.who(victim.token)


def test_a_newer_format_is_left_alone(desk):
    desk.issue()
    desk.close()
    with closing(sqlite3.connect(desk.folder / "authority.db")) as db:
        db.execute("PRAGMA user_version = 2")
    before = (desk.folder / "authority.db").read_bytes()
    desk.start()
    assert "format 2" in desk.store.warning
    with refused("authority.unsaved"):
        desk.issue()
    assert (desk.folder / "authority.db").read_bytes() == before


def test_a_file_that_cannot_be_opened_leaves_the_operator_working(tmp_path):
    (tmp_path / "authority.db").mkdir()
    with Desk(tmp_path) as desk:
        assert "cannot be read" in desk.store.failure
        desk.charge(desk.operator, MOTION)
        with refused("authority.unsaved"):
            desk.issue()


def test_a_stalled_disk_is_a_refusal_and_its_backlog_one_commit(tmp_path, monkeypatch):
    entered, moving, commits, commit = threading.Event(), threading.Event(), [], store._File.commit

    def stall(file, rows):
        entered.set()
        moving.wait()
        commits.append(len(rows))
        commit(file, rows)

    monkeypatch.setattr(store._File, "commit", stall)
    with closing(store.Store(tmp_path)) as disk:
        disk.put({"first": b""})
        entered.wait()
        for n in range(50):
            disk.put({str(n): b""})
        with monkeypatch.context() as hurried, refused("authority.unsaved"):
            hurried.setattr(store, "PATIENCE_S", 0.01)
            asyncio.run(disk.saved())
        moving.set()
        asyncio.run(disk.saved())
    assert commits == [1, 50]


def test_history_does_not_pile_up(desk, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_ENDED_KEPT", 3)
    made = []
    for _ in range(20):
        made.append(desk.issue(budgeted(max_commands=1), ttl_s=10).token)
        desk.charge(desk.who(made[-1]), MOTION).close()
        desk.wait(20)
    with refused("token.unknown"):
        desk.who(made[0])
    desk.close()
    with closing(sqlite3.connect(desk.folder / "authority.db")) as db:
        assert db.execute("SELECT count(*) FROM rows").fetchone() == (3 + 3 + 1,)
