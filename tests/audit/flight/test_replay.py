import errno
import json
import random
import sys
import zlib
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
from mcap.writer import Writer

from robotd.audit.flight.read import open_recording
from robotd.control import head, ring_writer
from robotd.control.state import Inputs, State
from robotd.control.tick import Tick
from robotd.envelope import ring
from robotd.trail.flight import layout, write
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from tests.audit.flight.kit import Recorder, channels, run, run_json
from tests.released.kit import RELEASED

FORMAT_1 = RELEASED / "so101.mcap"


@pytest.fixture(scope="module")
def errand():
    """Every kind of motion, then a stop with the base and an arm moving."""
    robot = Lockstep(physics=False)
    recorder = Recorder(robot)
    robot.enable()
    robot.run(4)
    assert robot.do("arm_to_point", "left", 0.25, 0.1, 0.2).outcome == "reached"
    robot.begin("head_to", 40, 10)
    robot.begin("gripper_to", "left", 80)
    robot.run(1.5)
    for _ in range(20):
        robot.begin("drive_velocity", 0.15, 0, 0, False)
        robot.run(0.05)
    robot.run(0.6)
    robot.begin("drive_to", 2.5, 1.0, speed_mps=0.14)
    robot.run(3)
    robot.begin("arm_to_point", "right", 0.25, -0.1, 0.3)
    robot.run(0.8)
    robot.estop()
    robot.run(2.5)
    return recorder


@pytest.fixture(scope="module")
def recording(errand, tmp_path_factory):
    return errand.save(tmp_path_factory.mktemp("flight"))


@pytest.fixture
def brief():
    robot = Lockstep("so101", physics=False)
    recorder = Recorder(robot)
    robot.enable()
    robot.begin("arm_to_point", "left", 0.25, 0.1, 0.2)
    robot.run(0.4)
    robot.estop()
    robot.run(0.2)
    return recorder


def edited(records, index, edit):
    step = msgspec.msgpack.decode(records[index].payload, type=ring_writer.Step)
    edit(step)
    return [
        *records[:index],
        records[index]._replace(payload=msgspec.msgpack.encode(step)),
        *records[index + 1 :],
    ]


def test_the_channels_tell_what_the_robot_did(errand, recording):
    found = channels(recording, validate_every=40)
    times = [at_s for at_s, _ in found["/servos"]]
    assert -11.1 < times[0] <= -9.98 and 1.98 <= times[-1] <= 2
    assert len(times) == round((times[-1] - times[0]) * 100) + 1
    before = [rows for at_s, rows in found["/servos"] if at_s < 0][-1]
    last = found["/servos"][-1][1]
    assert abs(before["base_left_wheel"]["speed_dps"]) > 50 and last["base_left_wheel"]["speed_dps"] == 0
    assert last["head_motor_1"]["position_deg"] == pytest.approx(40, abs=1.5)
    assert [(at_s, e["code"]) for at_s, e in found["/events"] if e["kind"] == "stop"] == [(0, "estop")]
    assert {row["state"] for at_s, row in found["/tick"] if at_s >= 0} == {"stopped"}
    assert recording.stat().st_mode & 0o777 == 0o600


def test_replay_is_identical(recording):
    status, report = run_json(recording)
    assert (status, report["ok"], report["replay"]["verdict"]) == (0, True, "identical")
    assert report["replay"]["steps"] == report["steps"] > 1190


def test_every_keyframe_holds_all_that_the_tick_remembers(errand):
    """A field of the state that does not survive encoding would break only some recordings."""
    state, checked = None, 0
    for record in errand.records():
        if record.kind in (ring.OPENING, ring.KEYFRAME):
            kept = msgspec.msgpack.decode(record.payload, type=State)
            assert state is None or state == kept
            state, tick, checked = kept, Tick(errand.robot.robot), checked + 1
        elif record.kind == ring.STEP:
            step = msgspec.msgpack.decode(record.payload, type=ring_writer.Step)
            assert tick.step(state, step.inputs) == step.outputs
    assert checked > 12 and state == errand.robot.state


def test_one_changed_byte_of_output_is_the_first_difference(brief, tmp_path):
    records = brief.records()
    index = records.index(brief.marks()[0]) - 5
    path = brief.save(
        tmp_path, edited(records, index, lambda step: step.outputs.packets.update(left=b"\x01"))
    )
    status, report = run_json(path)
    difference = report["replay"]["difference"]
    assert (status, report["ok"], difference["recorded"]) == (1, False, "01")
    assert difference["step"] == sum(record.kind == ring.STEP for record in records[: index + 1])
    status, output = run(path, "--grant", "observer")
    assert status == 1 and "the packet for the left bus" in output and "cannot be told" in output


def test_a_changed_tick_is_noticed(recording, monkeypatch):
    monkeypatch.setattr(head, "_TORQUE_NM", 0.5)
    assert run_json(recording)[1]["replay"]["verdict"] == "different"


def test_lost_records_are_a_gap_and_replay_resumes_at_the_next_keyframe(errand, tmp_path):
    records = errand.records()
    del records[-700]
    status, report = run_json(errand.save(tmp_path, records))
    assert status == 0 and [event["kind"] for event in report["events"]].count("gap") == 1


def test_the_step_that_crashed_the_tick_crashes_it_again(tmp_path):
    robot = Lockstep("so101", physics=False)
    recorder = Recorder(robot)
    robot.enable()
    fatal = Inputs(robot.now_s, {}, lost_buses=())
    with pytest.raises(KeyError):
        robot.tick.step(robot.state, fatal)
    recorder.writer.record(robot.state, fatal, None)
    robot.restart()
    recorder.writer = ring_writer.Writer(recorder.fd, robot.state)
    robot.estop()
    status, output = run(recorder.save(tmp_path))
    assert status == 0 and "The tick fails again with KeyError" in output


def test_another_releases_file_opens_and_plots_though_its_state_is_unreadable(brief, tmp_path, monkeypatch):
    records = brief.records()
    records[0] = records[0]._replace(payload=msgspec.msgpack.encode({"latch": "as it once was"}))
    monkeypatch.setattr(write, "__version__", "0.0.1")
    status, output = run(brief.save(tmp_path, records), "--plot", tmp_path / "a.png")
    assert status == 1 and "(estop)" in output and "Not replayed" in output
    assert "recorded by robotd 0.0.1" in output and "For an exact replay, use robotd 0.0.1" in output
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_stored_file_of_format_1_opens_and_plots(tmp_path):
    """Never regenerate it: it stands for the files on owners' disks."""
    _, report = run_json(FORMAT_1, "--plot", tmp_path / "a.svg")
    assert (report["recording"]["robot"], report["recording"]["code"]) == ("so101", "estop")
    assert [event["kind"] for event in report["events"]][-3:] == ["motion", "stop", "killed"]
    assert "shoulder_lift" in (tmp_path / "a.svg").read_text()
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")


def test_no_path_or_host_of_the_config_goes_in(errand, recording):
    tape = zlib.decompress(open_recording(recording).packed_tape)
    config = errand.robot.config
    for text in (config.path, config.state_dir, config.host, *config.buses.values()):
        assert text.encode() not in tape


def what_if(recording, tmp_path, grant):
    (tmp_path / "other.json").write_text(json.dumps(grant))
    status, report = run_json(recording, "--grant", tmp_path / "other.json")
    assert status == 0
    answer = report["what_if"]
    return answer, {" ".join(motion["motion"].split()[:2]): motion for motion in answer["motions"]}


def test_the_same_grant_changes_nothing(recording, tmp_path):
    answer, motions = what_if(recording, tmp_path, capsule())
    assert answer["diverges_s"] is None and {motion["effect"] for motion in answer["motions"]} == {"same"}
    assert motions.keys() == {"left arm", "head to", "left gripper", "base at", "base to", "right arm"}
    assert motions["base at"]["commands"] == 20


def test_a_slower_grant_clamps_and_later_findings_are_flagged(recording, tmp_path):
    answer, motions = what_if(recording, tmp_path, capsule(base_mps=0.05))
    assert {name for name, m in motions.items() if m["effect"] == "clamped"} == {"base at", "base to"}
    assert motions["base to"]["detail"] == "Its speed 0.0801 becomes 0.05."
    assert answer["diverges_s"] == motions["base at"]["began_s"]
    assert motions["base to"]["after_divergence"] and not motions["base at"]["after_divergence"]


def test_places_are_refused(recording, tmp_path):
    grant = capsule(workspace_m=((0.05, 0.47), (-0.35, 0.35), (0, 0.25)))
    grant["actuation"]["bases"]["base"]["floor_area_m"] = [[0, 2], [0, 3]]
    del grant["actuation"]["head"]
    _, motions = what_if(recording, tmp_path, grant)
    assert {name: m["code"] for name, m in motions.items() if m["effect"] == "refused"} == {
        "head to": "grant.limb",
        "base to": "grant.floor_area",
        "right arm": "grant.workspace",
    }
    assert (motions["left arm"]["effect"], motions["left gripper"]["effect"]) == ("clamped", "same")


def test_the_answer_says_where_the_recording_stops_being_valid(brief, tmp_path):
    status, output = run(brief.save(tmp_path), "--grant", "observer")
    assert status == 0 and "refused at -0.40 s (grant.limb)" in output
    assert "From -0.40 s the robot would have moved differently" in output


def test_the_answer_matches_a_robot_that_really_has_the_other_grant(tmp_path):
    """The arm's path is the same; only the grant that control holds it to differs."""
    zone = {"name": "vase", "frame": "robot", "box_m": [[0.3, 0.5], [0.12, 0.16], [0.5, 1.5]]}

    def sweep(grant):
        robot = Lockstep(physics=False)
        recorder = Recorder(robot)
        robot.enable()
        robot.do("arm_to_point", "left", 0.25, 0.25, 0.2)
        written = []
        robot.watchers.append(lambda inputs, outputs: written.append((inputs.now_s, outputs.packets)))
        motion = robot.plan("arm_to_joints", "left", {"shoulder_pan": 45}).motion
        result = robot.wait(robot.start(motion, grant=robot.narrow(grant)))
        robot.estop()
        return recorder, result, written

    recorder, free, was = sweep(capsule())
    _, held, would = sweep(capsule(keep_out=[zone]))
    assert (free.outcome, held.outcome, held.code) == ("reached", "killed", "grant.keep_out")
    parted_s = next(a[0] for a, b in zip(was, would, strict=False) if a != b) - was[-1][0]
    finding = what_if(recorder.save(tmp_path), tmp_path, capsule(keep_out=[zone]))[0]["motions"][-1]
    assert (finding["effect"], finding["code"]) == ("braked", "grant.keep_out")
    assert finding["time_s"] == pytest.approx(parted_s, abs=0.002)


def test_a_motion_from_before_the_recording_is_judged_too(tmp_path):
    robot = Lockstep(physics=False)
    recorder = Recorder(robot)
    robot.enable()
    robot.begin("drive_to", 3.0, 1.0, speed_mps=0.1)
    robot.run(12)
    robot.estop()
    path = recorder.save(tmp_path)
    assert what_if(path, tmp_path, capsule())[1]["base to"]["effect"] == "same"
    assert what_if(path, tmp_path, capsule(base_mps=0.05))[1]["base to"]["effect"] == "clamped"
    assert [m["effect"] for m in run_json(path, "--grant", "observer")[1]["what_if"]["motions"]] == [
        "refused"
    ]


def test_a_flood_of_stops_is_one_recording(brief):
    for _ in range(500):
        brief.robot.estop()
    assert len(brief.marks()) == 1


def test_the_oldest_go_first_whatever_the_clock_says_and_other_files_stay(brief, tmp_path, monkeypatch):
    (tmp_path / "keep-this.mcap").write_bytes(bytes(1 << 20))
    (tmp_path / ".000001-x.mcap.0a.tmp").write_text("left by a power cut")
    saved = [brief.save(tmp_path)]
    assert brief.save(tmp_path) == saved[0]
    for wall_ns in (9 * 10**9, 5 * 10**9, 0):
        monkeypatch.setattr(ring_writer.time, "time_ns", lambda now=wall_ns: now)
        brief.robot.reset()
        brief.robot.estop()
        saved.append(brief.save(tmp_path, cap_bytes=int(2.6 * saved[-1].stat().st_size)))
    assert sorted(tmp_path.iterdir()) == [*saved[-2:], tmp_path / "keep-this.mcap"]
    assert run(saved[-1])[0] == 0


def test_a_full_disk_costs_no_older_recording_and_leaves_no_scrap(brief, tmp_path, monkeypatch):
    def full(fd):
        raise OSError(errno.ENOSPC, "No space left on device")

    first = brief.save(tmp_path)
    brief.robot.reset()
    brief.robot.estop()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        brief.save(tmp_path, cap_bytes=1)
    assert list(tmp_path.iterdir()) == [first]


def foreign(path, metadata=None, message=None):
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()
        if metadata:
            writer.add_metadata(layout.METADATA, metadata)
        if message:
            writer.add_message(writer.register_channel("/x", "json", 0), 0, message, 0)
        writer.finish()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: None, "cannot be read"),
        (Path.mkdir, "is not a file"),
        (Path.touch, "not an MCAP file"),
        (lambda path: path.write_bytes(FORMAT_1.read_bytes()[:9000]), "cut short"),
        (lambda path: path.write_bytes(bytes(33 << 20)), "larger than"),
        (foreign, "not robotd's"),
        (lambda path: foreign(path, {"format": "2"}), "newer robotd"),
        (lambda path: foreign(path, {"format": "1"}), "damaged"),
        (lambda path: foreign(path, message=bytes(65 << 20)), "unpacks to more"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, make, words):
    make(tmp_path / "bad.mcap")
    status, report = run_json(tmp_path / "bad.mcap")
    assert (status, report["code"]) == (2, "replay.input") and words in report["error"]


def test_damage_anywhere_in_the_data_is_found(brief, tmp_path):
    data, chance = brief.save(tmp_path).read_bytes(), random.Random(4)
    summary_start = int.from_bytes(data[-28:-20], "little")
    for _ in range(60):
        damaged = bytearray(data)
        damaged[chance.randrange(8, chance.choice((300, summary_start)))] ^= 1 << chance.randrange(8)
        (tmp_path / "bad.mcap").write_bytes(damaged)
        assert run(tmp_path / "bad.mcap")[0] == 2


def test_bad_options_are_explained(tmp_path, monkeypatch):
    for options, words in (
        (("--plot", tmp_path / "a.gif"), ".png or .svg"),
        (("--plot", tmp_path / "none" / "a.svg"), "cannot be written"),
        (("--grant", tmp_path / "none.json"), "none.json"),
    ):
        status, report = run_json(FORMAT_1, *options)
        assert status == 2 and words in report["error"]
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "`plot` extra" in run_json(FORMAT_1, "--plot", tmp_path / "a.png")[1]["error"]


def test_a_stop_whose_cause_names_a_device_replays_without_its_path(tmp_path):
    robot = Lockstep("so101", physics=False)
    recorder = Recorder(robot)
    robot.enable()
    motion = robot.begin("arm_to_point", "left", 0.25, 0.1, 0.2)
    robot.run(0.2)
    (bus,) = robot.wires
    robot._apply(Inputs(robot.now_s, {bus: {}}, lost_buses=(bus,)))
    assert robot.config.buses[bus] in robot.results[motion].detail
    status, report = run_json(recorder.save(tmp_path))
    assert (status, report["replay"]["verdict"]) == (0, "identical")
