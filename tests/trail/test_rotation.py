"""A full trail: whose events go, and how that reads afterwards."""

import asyncio
import itertools
import math
import random
import shutil
import threading
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace
from typer.testing import CliRunner

from robotd.audit.rank import rank
from robotd.audit.reading import entries, export
from robotd.audit.reputation import refereed
from robotd.audit.verify import verify
from robotd.authority.keys import robot_key
from robotd.cli.trail import app
from robotd.config.model import TRAIL_CAP_MIB
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.ready import ready_grant
from robotd.trail import compaction, lines, writer
from robotd.trail import events as ev
from robotd.trail.rotation import Rotation
from robotd.trail.shares import ROBOT
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualGateway, run
from tests.released.kit import RELEASED
from tests.trail.kit import GRANT, KEY, PUBLIC, codes, events, mark, marks, opened

CAP = 1 << 20
FIRST_RELEASE = RELEASED / "rotated-trail"  # signed with the kit's key
FIRST_RELEASE_END = "30:44bb4f8a0d64144006c2418369a4592795f6b15470dc36c148a3200d946d7783"
BULK = {f"a{n}": "word " * 50 for n in range(30)}  # about the most that a call's arguments can take
_actions = itertools.count(1)

pytestmark = pytest.mark.usefixtures("no_sync")


def deeds(trail, caller, count=1, args=BULK):
    """Allowed deeds, which are never rationed. With BULK, 120 of them fill the cap."""
    for _ in range(count):
        action = next(_actions)
        trail.append(ev.Paid(action, ev.Actor(caller), "", "observe", args, ev.Spent()), GRANT)
        trail.append(ev.Settled(action, "reached"))
    assert trail.flush()


def kept(folder, caller):
    return sum(event.actor.id == caller for event in events(folder, ev.Paid))


def size(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def gateway_at(state_dir):
    robot = Lockstep(physics=False)
    robot.config = replace(robot.config, trail_cap_mib=1)
    return VirtualGateway(robot, state_dir)


async def lend(gateway, name, by=None):
    issued = await gateway.authority.tokens.issue(by or gateway.operator, name, ready_grant("tabletop"), 9999)
    return gateway.authority.identify(issued.token, None)


@pytest.fixture
def flooded(tmp_path):
    """A quiet caller's deeds, each amid a flood, and a checkpoint from before and one from within it."""
    trail = opened(folder := tmp_path / "trail", cap_bytes=CAP)
    trail.append(ev.StateChanged("stopped", "estop"))
    assert trail.flush()
    before = trail.checkpoint
    deeds(trail, "loud#1", 30)
    within = trail.checkpoint
    for _ in range(20):
        deeds(trail, "quiet#2", args={})
        deeds(trail, "loud#1", 12)
    assert trail.close(30)
    return folder, before, within, trail.checkpoint


def test_a_tabletop_token_and_those_it_hands_on_erase_only_their_own_motions(tmp_path):
    async def main():
        async with gateway_at(tmp_path) as gateway:
            quiet, loud = await lend(gateway, "quiet"), await lend(gateway, "loud")
            assert (await gateway.call("move_arm", quiet, x=0.2, y=0.05, z=0.25))["outcome"] == "reached"
        known = verify(tmp_path).checkpoint
        async with gateway_at(tmp_path) as gateway:
            for _ in range(30):
                child = await lend(gateway, "child", loud)
                for _ in range(25):
                    await gateway.call("move_arm_joints", child, joints={"wrist_roll": -80}, wait=False)
                    await gateway.call("stop_motion", child)
        return quiet.id, known

    quiet, known = run(main())
    verdict = verify(tmp_path, checkpoint=known)
    assert verdict.ok and verdict.checkpoint_matched, verdict
    decisions = events(tmp_path / "trail", ev.Decision)
    assert decisions[0].actor.id == quiet and 100 < len(decisions) < 700
    assert events(tmp_path / "trail", ev.Outcome)[0].outcome == "reached"
    assert len(events(tmp_path / "trail", ev.TokenChanged)) == 32
    assert size(tmp_path / "trail") <= CAP


def test_a_flood_between_anothers_events_takes_none_of_them(flooded):
    folder = flooded[0]
    assert kept(folder, "quiet#2") == 20 and 60 < kept(folder, "loud#1") < 120
    assert events(folder, ev.StateChanged) and size(folder) <= CAP
    assert verify(folder, PUBLIC).ok and all(verify(path, PUBLIC).ok for path in lines.segments(folder))


def test_a_token_that_was_handed_on_takes_neither_its_issuers_events_nor_its_siblings(tmp_path):
    trail = opened(tmp_path, cap_bytes=CAP, descent=lambda caller: caller.split("#")[1].split("."))
    quiet = {"issuer#top": 10, "sibling#top.a": 10, "other#x": 35}
    for caller, count in quiet.items():
        deeds(trail, caller, count)
    for number in range(25):
        deeds(trail, f"grandchild#top.b.{number}", 8)
    assert trail.close(30)
    assert {caller: kept(tmp_path, caller) for caller in quiet} == quiet and size(tmp_path) <= CAP


def test_stops_and_changes_of_authority_outlive_the_same_callers_routine(tmp_path):
    trail = opened(tmp_path, cap_bytes=CAP)
    lasting = [
        ev.TokenChanged("issued", "loud#1", "operator"),
        ev.LeaseChanged("taken", "head", "loud#1"),
        ev.StopAsked("loud#1", "stop_motion"),
        ev.StopAsked("caller at 192.0.2.1"),
        ev.StateChanged("stopped", "estop"),
        ev.Operated("reset"),
    ]
    for event in lasting:
        trail.append(event)
    deeds(trail, "loud#1", 300)
    assert trail.close(30)
    assert [entry.event for entry in entries(tmp_path) if entry.event in lasting] == lasting


def test_a_flood_of_lasting_events_takes_no_others(tmp_path):
    trail = opened(tmp_path, cap_bytes=CAP)
    trail.append(ev.StateChanged("stopped", "estop"))
    trail.append(ev.LeaseChanged("taken", "head", "quiet#2"))
    deeds(trail, "quiet#2", 40)
    for number in range(300):
        trail.append(ev.ApprovalChanged("asked", str(number), "loud#1", "observe", BULK))
    assert trail.close(30)
    assert kept(tmp_path, "quiet#2") == 40
    assert events(tmp_path, ev.StateChanged) and events(tmp_path, ev.LeaseChanged)


def test_floods_of_stops_and_refusals_do_not_reduce_anothers_to_a_count(tmp_path):
    trail = opened(tmp_path, cap_bytes=CAP)
    trail.append(ev.StateChanged("stopped", "estop"))
    for number in range(500):
        trail.append(ev.StopAsked(f"caller at 2001:db8::{number:x}"))
        trail.append(ev.Refused(f"stranger at 2001:db8::{number:x}", "GET /state", "token.missing"))
        trail.append(ev.Refused("loud#1", "move_arm", "grant.skill", args=BULK))
    trail.append(ev.StateChanged("enabled"))
    trail.append(refusal := ev.Refused("quiet#2", "move_arm", "grant.workspace"))
    trail.append(stop := ev.StopAsked("caller at 192.0.2.1"))
    assert trail.close(30)
    assert events(tmp_path, ev.RateLimited)[-2:] == [refusal, stop] and size(tmp_path) < CAP / 16


def test_a_stop_is_not_lost_behind_a_callers_events_while_the_disk_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_WAITING_BYTES", 20_000)
    blocker = opened(tmp_path)
    assert blocker.flush()
    trail = opened(tmp_path)
    for number in range(9):
        trail.append(ev.ApprovalChanged("asked", str(number), "loud#1", "observe", BULK))
    trail.append(ev.StateChanged("stopped", "estop"))
    assert blocker.close(30) and trail.close(30)
    assert events(tmp_path, ev.StateChanged) and verify(tmp_path).lost


def test_callers_long_gone_leave_room_for_todays(tmp_path):
    now = [0.0]
    trail = opened(tmp_path, cap_bytes=CAP, clock=lambda: (now[0], now[0]))
    for day in range(10):
        now[0] += 2 * 86400
        deeds(trail, f"streamer#{day}", 40)
    assert trail.close(30)
    assert kept(tmp_path, "streamer#9") == 40 and kept(tmp_path, "streamer#0")
    assert trail.oldest_at == 0
    assert trail.whole_since == max(it.at for it in entries(tmp_path) if isinstance(it.event, ev.Rotated))


def test_a_day_of_streaming_every_limb_fits_in_the_part_that_no_flood_can_take(tmp_path):
    stove = {"name": "stove", "frame": "floor", "box_m": [[3.7, 4], [2.7, 3], [0, 2]]}
    grant = grant_from_capsule(capsule(keep_out=[stove]), "streamer")

    async def main():
        async with gateway_at(tmp_path) as gateway:
            issued = await gateway.authority.tokens.issue(gateway.operator, "streamer", grant, 600)
            caller, rest = gateway.authority.identify(issued.token, None), {}
            for arm in ("left", "right"):
                joints = await gateway.call("read_joints", arm=arm)
                rest |= {
                    f"{name.replace('_', '_arm_', 1)}.pos": at
                    for name, at in zip(joints["names"], joints["positions"], strict=True)
                }
            rest |= {"head_motor_1.pos": 0, "head_motor_2.pos": 10}
            until_s = gateway.robot.now_s + 4
            while (t := gateway.robot.now_s) < until_s:
                action = {key: at + 5 * math.sin(4 * t + n) for n, (key, at) in enumerate(rest.items())}
                reply = await gateway.call("apply_action", caller, action=action | {"x.vel": 0.05})
                assert reply["outcome"] == "accepted", reply

    run(main())
    rows = [row for path in lines.segments(tmp_path / "trail") for row in path.read_bytes().splitlines(True)]
    streamed = [row for row in rows if b'"type":"stream"' in row]
    bytes_per_s = sum(map(len, streamed)) / 4
    assert 4000 < bytes_per_s < (TRAIL_CAP_MIB << 20) / 4 / 86400


def test_a_kept_checkpoint_reads_as_rotated_and_not_as_tampering(flooded, tmp_path):
    folder, before, within, last = flooded
    export(folder, tmp_path / "run.jsonl")
    for path in (folder, tmp_path / "run.jsonl"):
        verdicts = [verify(path, PUBLIC, known) for known in (before, within, last)]
        assert all(verdict.ok for verdict in verdicts)
        assert [verdict.checkpoint_matched for verdict in verdicts] == [True, False, True]
        assert [verdict.checkpoint_rotated for verdict in verdicts] == [False, True, False]
        assert verdicts[0].checkpoint_from == 1 < verdicts[2].checkpoint_from
    said = CliRunner().invoke(app, ["verify", str(folder), "--checkpoint", within])
    assert said.exit_code == 0 and "checkpoint was rotated away" in said.output


def test_a_checkpoint_in_a_file_that_went_whole_reads_as_rotated(tmp_path):
    trail = opened(folder := tmp_path / "trail", cap_bytes=CAP)
    assert trail.flush()
    known = trail.checkpoint
    for _ in range(200):
        trail.append(ev.Operated("mark", BULK))
    assert trail.close(30)
    verdict = verify(folder, PUBLIC, known)
    assert verdict.ok and verdict.checkpoint_rotated
    assert trail.oldest_at <= trail.whole_since
    export(folder, tmp_path / "end.jsonl", since=verdict.first_seq + verdict.events - 1)
    assert codes(verify(tmp_path / "end.jsonl", PUBLIC, known).problems) == {"trail.checkpoint"}


def test_tampering_cannot_pass_for_rotation(flooded, tmp_path):
    folder, before, _, last = flooded
    export(folder, path := tmp_path / "run.jsonl")
    rows = path.read_bytes().splitlines(True)
    at = next(index for index, row in enumerate(rows) if b"quiet#2" in row)
    gap = next(index for index in range(at, len(rows)) if b'"rotated"' in rows[index])
    victim, previous = lines.parse(rows[at]), lines.hash_of(rows[at - 1])

    def problems(changed, known=before):
        path.write_bytes(b"".join(changed))
        return codes(verify(path, PUBLIC, known, referee=False).problems)

    assert not problems(rows)
    invented = lines.rotated(previous, victim.seq, victim, 0, Ed25519PrivateKey.generate())
    assert problems([*rows[:at], invented, *rows[at + 1 :]]) == {"trail.signature"}
    widened = rows[gap].replace(
        b'"first":%d' % lines.parse(rows[gap]).event.first, b'"first":%d' % victim.seq
    )
    assert problems([*rows[:at], widened, *rows[gap + 1 :]]) == {"trail.signature"}
    assert "trail.gap" in problems(rows[:gap] + rows[gap + 1 :])
    assert "trail.gap" in problems(rows[:at] + rows[at + 1 :])
    assert "trail.truncated" in problems(rows[: gap + 1], last)
    assert problems(rows, f"{before.split(':')[0]}:{'0' * 64}") == {"trail.checkpoint"}
    for place in range(len(rows[gap])):
        flipped = bytearray(rows[gap])
        flipped[place] ^= 1
        assert problems([*rows[:gap], flipped, rows[gap + 1]], None), place


def test_files_that_a_person_deleted_never_come_to_read_as_rotated(flooded):
    folder, before, *_ = flooded
    first, second, *_, newest = lines.segments(folder)
    first.unlink()
    opening, end = lines.parse(newest.read_bytes().splitlines(True)[0]), list(entries(newest))[-1]
    unsigned = replace(opening.event, oldest=int(second.stem), previous=end.hash)
    data = newest.read_bytes()
    newest.write_bytes(data + lines.Chain(end.seq, end.hash.encode()).line((0, 0), writer._encode(unsigned)))
    assert codes(verify(folder, PUBLIC, before).problems) == {"trail.gap", "trail.checkpoint"}
    newest.write_bytes(data)
    trail = opened(folder, cap_bytes=CAP)
    deeds(trail, "loud#1", 30)
    assert trail.close(30)
    assert codes(verify(folder, PUBLIC, before).problems) == {"trail.gap", "trail.checkpoint"}


def test_rotation_does_not_sign_away_an_edit(tmp_path):
    trail = opened(tmp_path, cap_bytes=CAP)
    deeds(trail, "loud#1", 30)
    path = lines.segments(tmp_path)[1]
    path.write_bytes(edited := path.read_bytes().replace(b"word", b"ward", 1))
    deeds(trail, "loud#1", 200)
    assert trail.close(30)
    assert path.read_bytes() == edited and size(tmp_path) <= CAP
    assert codes(verify(tmp_path, PUBLIC).problems) == {"trail.edited"}


def test_a_power_cut_at_any_step_of_rotation_leaves_a_trail_that_verifies(tmp_path, monkeypatch):
    folder, cuts = tmp_path / "trail", []
    trail = opened(folder, cap_bytes=CAP)
    deeds(trail, "quiet#2", args={})
    deeds(trail, "loud#1", 100)

    def cut_before(real):
        def step(path, *args, **named):
            if Path(path).parent == folder:
                cuts.append(copy := tmp_path / f"cut {len(cuts)} {Path(path).name}")
                copy.mkdir()
                for each in lines.segments(folder):
                    shutil.copy(each, copy)
            return real(path, *args, **named)

        return step

    with monkeypatch.context() as patch:
        for name in ("unlink", "replace"):
            patch.setattr(Path, name, cut_before(getattr(Path, name)))
        deeds(trail, "loud#1", 25)
        assert trail.close(30)
    assert any(cut.suffix == ".jsonl" for cut in cuts), "no file was joined to another"
    for cut in cuts:
        assert verify(cut, PUBLIC).ok, cut
        again = opened(cut, cap_bytes=CAP)
        deeds(again, "loud#1", 10)
        assert again.close(30) and verify(cut, PUBLIC).ok and kept(cut, "quiet#2") == 1, cut


def test_no_motion_or_stop_waits_while_a_start_reads_a_large_trail(tmp_path, monkeypatch):
    """As after an upgrade or a restored backup, when there is no index to go by."""
    trail = opened(tmp_path, file_bytes=16 << 10)
    deeds(trail, "earlier#1", 10)
    assert trail.close(30)
    (tmp_path / "index.json").unlink(missing_ok=True)  # a thread writes it, and may not have yet
    done, read, before = threading.Event(), compaction.read, len(lines.segments(tmp_path))
    monkeypatch.setattr(compaction, "read", lambda paths: done.wait() and read(paths))
    trail = opened(tmp_path, file_bytes=16 << 10)
    try:
        deeds(trail, "today#2", 10)
        trail.append(ev.StateChanged("stopped", "estop"))
        assert trail.flush() and trail.failure is None
        assert len(lines.segments(tmp_path)) > before + 2
    finally:
        done.set()
    assert trail.close(30) and verify(tmp_path, PUBLIC).ok and kept(tmp_path, "today#2") == 10


def test_a_flood_that_outruns_rotation_stays_within_the_cap(tmp_path, monkeypatch):
    run, sizes = Rotation.run, []

    def slowly(rotation, open_file, oldest):
        while trail._store._number < open_file + rotation.ahead and not flood_over.wait(0.001):
            pass
        sizes.append(sum(path.stat().st_size for path in lines.segments(tmp_path)))
        run(rotation, open_file, oldest)

    flood_over = threading.Event()
    trail = opened(tmp_path, cap_bytes=CAP, file_bytes=8 << 10)
    assert trail.flush() and trail._store.rotation.ahead == 2
    monkeypatch.setattr(Rotation, "run", slowly)
    deeds(trail, "loud#1", 400, dict(list(BULK.items())[:12]))
    flood_over.set()
    assert trail.close(30) and verify(tmp_path, PUBLIC).ok
    assert 0.9 * CAP < max(sizes) <= CAP


def test_the_newest_events_are_shown_without_reading_the_whole_trail(flooded):
    folder = flooded[0]

    def shown(*flags):
        result = CliRunner().invoke(app, ["show", str(folder), *flags])
        assert result.exit_code == 0, result.output
        return result.output.splitlines()

    whole = shown()
    assert shown("-n", "100") == whole[-100:] and shown("-n", "99999") == whole
    assert shown("-n", "1", "--type", "state") == shown("--type", "state") != []
    (oldest := lines.segments(folder)[0]).unlink()
    oldest.mkdir()  # to read it is now an error
    assert shown("-n", "1") == whole[-1:]


def test_a_reader_is_not_overtaken_by_rotation(flooded):
    trail = opened(flooded[0], cap_bytes=CAP)
    assert trail.flush()
    verdict = verify(flooded[0], PUBLIC, watch=lambda entry: entry.seq == 1 and deeds(trail, "loud#1", 60))
    assert trail.close(30) and verdict.ok


@pytest.mark.parametrize(
    "index", [b"", b"\xff[", b'{"1":{"size":1,"changed_ns":1,"shares":{},"last_file":99}}']
)
def test_a_damaged_index_is_derived_again(flooded, index):
    (flooded[0] / "index.json").write_bytes(index)
    trail = opened(flooded[0], cap_bytes=CAP)
    deeds(trail, "loud#1", 20)
    assert trail.close(30)
    assert kept(flooded[0], "quiet#2") == 20 and verify(flooded[0], PUBLIC).ok and size(flooded[0]) <= CAP


def test_a_disk_smaller_than_the_cap_is_not_filled(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr("robotd.trail.rotation._LEAST_ROOM_BYTES", CAP)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=(1 << 30) + CAP - size(tmp_path)))
    trail = opened(tmp_path, file_bytes=CAP // 16)
    trail.append(mark(0))
    deeds(trail, "loud#1", 300)
    assert trail.close(30) and size(tmp_path) <= CAP and marks(tmp_path) == [0]


def test_the_referee_still_judges_what_is_left_and_ranks_or_credits_no_thinned_run(tmp_path):
    folder = tmp_path / "trail"

    async def main():
        for flooding in (False, True):
            async with gateway_at(tmp_path) as gateway:
                trail, quiet = gateway.trail, await lend(gateway, "quiet")
                for pan in range(6):
                    assert (await gateway.call("move_head", quiet, pan=pan, tilt=0))["outcome"] == "reached"
                    deeds(trail, "local", 30 * flooding)
        return len(refereed(folder)[1])

    assert run(main()) == 1
    task = tmp_path / "task.toml"
    task.write_text('version = 1\n[[goals]]\nname = "there"\nat_m = [0, 0]\n')
    [standing] = rank(task, [folder])
    assert standing.verdict.ok and standing.verdict.actions == 12
    assert standing.place is None and "rotated away" in standing.disqualified


def test_an_honest_trail_is_legal_whichever_files_lose_whichever_shares(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_FILE_BYTES", 7000)
    grant = replace(ready_grant("tabletop"), approval=frozenset({"move_head"}))

    async def main():
        async with gateway_at(tmp_path) as gateway:
            authority = gateway.authority
            for pan in range(2):
                issued = await authority.tokens.issue(gateway.operator, "asker", grant, 600)
                caller = await lend(gateway, "child", authority.identify(issued.token, None))
                asking = asyncio.create_task(gateway.call("move_head", caller, pan=9 * pan, tilt=0))
                while not authority.approvals.listing():
                    assert not asking.done(), asking.result()
                    await asyncio.sleep(0)
                authority.approvals.decide(gateway.operator, authority.approvals.listing()[0].id, True)
                assert (await asking)["outcome"] == "reached"
                await gateway.call("move_arm", caller, x=0.2, y=0.03 * pan, z=0.25, wait=False)
                await gateway.call("move_base", x=1.05 + 0.05 * pan, y=1.0)
                await authority.tokens.revoke(gateway.operator, issued.id)

    run(main())
    run(main())
    files = {path: compaction.read([path]) for path in lines.segments(tmp_path / "trail")}
    assert len(files) > 10
    for seed in range(12):
        chance = random.Random(seed)
        for path, rows in files.items():
            dropped = {share for share in compaction.share_sizes(rows) if chance.random() < 0.5} - {ROBOT}
            path.write_bytes(compaction.compacted(rows, dropped, robot_key(tmp_path)))
        verdict = verify(tmp_path)
        assert verdict.ok and verdict.rotated, (seed, verdict)


def test_a_flood_hides_nobody_elses_illegal_deed(tmp_path):
    trail = opened(tmp_path, cap_bytes=CAP)
    deeds(trail, "loud#1", 3)
    trail.append(ev.Paid(0, ev.Actor("quiet#2"), "", "buy", {}, ev.Spent()), GRANT)
    deeds(trail, "loud#1", 200)
    assert trail.close(30)
    verdict = verify(tmp_path, PUBLIC)
    assert not verdict.problems.count and codes(verdict.violations) == {"grant.skill"}


def test_a_trail_of_the_first_release_verifies_whole_and_is_carried_on(tmp_path):
    old = verify(FIRST_RELEASE, PUBLIC, FIRST_RELEASE_END)
    assert (old.ok, old.checkpoint_matched, old.events, old.actions) == (True, True, 30, 3)
    folder = shutil.copytree(FIRST_RELEASE, tmp_path / "trail")
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (tmp_path / "robot.key").write_bytes(KEY.private_bytes(*pem))

    async def main():
        async with gateway_at(tmp_path) as gateway:
            assert (await gateway.call("move_head", pan=5, tilt=0))["outcome"] == "reached"
            deeds(gateway.trail, "loud#1", 200)

    run(main())
    new = verify(folder, PUBLIC, FIRST_RELEASE_END)
    assert (new.ok, new.checkpoint_matched, new.checkpoint_from, new.actions) == (True, True, 1, 4)
    assert new.rotated and list(entries(folder))[:30] == list(entries(FIRST_RELEASE))
