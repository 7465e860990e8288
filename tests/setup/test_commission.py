"""Commissioning must notice servos that differ from the assumed ones, and never leave the robot moving."""

import contextlib
import math
import signal

import msgspec
import pytest

from campaigns.harness.person import Person
from firmware_limits.floors import Floors
from firmware_limits.motor import TWELVE_VOLT
from robotd.body.calibration import RAD_PER_TICK, MotorCalibration
from robotd.body.description_file import load_description
from robotd.body.zeros import zeros_of
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.control.gripper import grip_torque_nm
from robotd.setup import poses
from robotd.setup.chain import Chain
from robotd.setup.commission import commission
from robotd.setup.home import Home
from robotd.setup.jog import JOINT_EFFORT, Jog
from robotd.setup.owner import uninterrupted
from sim.found import Found
from sim.harness.files import write_config
from sim.rig import Variation

pytestmark = pytest.mark.heavy


def configured(sim, folder, robot, extra=""):
    return Home(write_config(folder, sim.ports, sim.calibration_path, robot=robot, extra=extra))


def unusual(report):
    return {check.code: check.level for check in report.checks if check.level != "ok"}


def test_servos_that_behave_the_other_way_are_noticed_and_pass(bench, tmp_path):
    contrary = Variation(variant="7.4V", goal_turns_torque_on=False, torque_on_jumps=True, write_race=False)
    sim = bench("so101", variation=contrary)
    sim.inject("echo")
    sim.inject("quirk", name="waits_for_turn")
    sim.inject("quirk", name="stiff")
    report = commission(configured(sim, tmp_path, "so101"), Person(sim), ["servos"])
    codes = ("goal_gives_torque", "torque_on_jumps", "write_race", "echo", "mute_slot", "position_gain")
    assert unusual(report) == dict.fromkeys(codes, "note")
    assert report.passed and "| 7.4 V |" in (tmp_path / "commission-report.md").read_text()


def test_servos_that_robotd_cannot_rely_on_fail_before_any_arm_moves(bench, tmp_path):
    sim = bench("lekiwi")
    for quirk in ("slow_writes", "ignores_limits", "ignores_lock", "fast_wheels"):
        sim.inject("quirk", name=quirk)
    with pytest.raises(SetupError, match="do not behave as robotd needs"):
        commission(configured(sim, tmp_path, "lekiwi"), Person(sim))
    rows = [line.split(" | ") for line in (tmp_path / "commission-report.md").read_text().splitlines()]
    failed = {row[0][2:] for row in rows if row[1:2] == ["FAILED"]}
    assert failed == {"write_gap", "position_limits", "eeprom_lock", "wheel_speed"}
    assert [name for name, servo in sim.truth()["servos"].items() if servo["torque_on"]] in (
        [],
        ["arm_gripper"],
    )


def test_wheels_with_each_others_ids_are_renumbered(bench, tmp_path):
    sim = bench("lekiwi")
    sim.inject("save_register", motor="base_left_wheel", address=5, value=9)
    sim.inject("save_register", motor="base_right_wheel", address=5, value=7)
    sim.inject("mirror", motor="base_left_wheel")
    home = configured(sim, tmp_path, "lekiwi")
    assert commission(home, Person(sim), ["wheels"]).passed
    sim.inject("restart", motor="base_left_wheel")
    assert [sim.register(f"base_{side}_wheel", 5) for side in ("left", "back", "right")] == [7, 8, 9]
    assert [motor.name for motor in load_config(home.config).description.motors if motor.sign < 0] == [
        "base_left_wheel"
    ]


def test_a_joint_that_is_held_fails_having_pushed_only_weakly(bench, tmp_path):
    sim = bench("so101")
    sim.inject("block", motor="shoulder_pan")
    sim.inject("write_register", motor="shoulder_lift", address=40, value=1)  # holding, with a dead goal of 0
    home, before = configured(sim, tmp_path, "so101"), sim.truth()["joints_deg"]
    owner = Person(sim, {"blocked.shoulder_pan": "other", "direction.shoulder_lift": KeyboardInterrupt})
    with pytest.raises(KeyboardInterrupt):
        commission(home, owner, ["joints"])
    text = (tmp_path / "commission-report.md").read_text()
    assert "unfinished" in text and "direction.shoulder_pan | FAILED" in text
    truth = sim.truth()
    assert all(servo["torque_on"] for servo in truth["servos"].values()), "an arm was dropped"
    assert not any(truth["joints_dps"].values()) and abs(truth["servos"]["shoulder_pan"]["duty"]) < 0.05
    assert all(abs(truth["joints_deg"][name] - angle) < 15 for name, angle in before.items())
    goals = [w["registers"] for packet in sim.wire_log() for w in packet["writes"] if 42 in w["registers"]]
    assert min(written[42] for written in goals) > 100
    assert all(0 < written[46] <= 350 and written[48] <= JOINT_EFFORT for written in goals)


def test_an_error_while_a_wheel_turns_leaves_it_still(bench, tmp_path):
    sim = bench("lekiwi")
    config = load_config(configured(sim, tmp_path, "lekiwi").config)

    def fail():
        assert sim.truth()["wheels_mps"]["base_left_wheel"] > 0.02
        raise ZeroDivisionError

    with (
        Chain(config.buses["main"]) as chain,
        pytest.raises(ZeroDivisionError),
        Jog(config, {"main": chain}) as jog,
    ):
        jog.energise(jog.wheels[0])
        jog.spin(jog.wheels[0], 1e6, 0.5, fail)
    wheel = sim.truth()["servos"]["base_left_wheel"]
    assert (wheel["goal_speed"], wheel["torque_on"]) == (0, False)
    speeds = [w["registers"].get(46, 0) for packet in sim.wire_log() for w in packet["writes"]]
    assert max(speeds) * 0.05 * 6.283 / 4096 <= 0.06


def test_ctrl_c_waits_for_a_stop_and_never_hides_that_it_failed():
    done = []

    def stop():
        with uninterrupted():
            signal.raise_signal(signal.SIGINT)
            done.append(True)

    with pytest.raises(KeyboardInterrupt):
        stop()
    with pytest.raises(SetupError), contextlib.ExitStack() as stack:
        stack.callback(stop)
        raise SetupError("Not confirmed at rest")
    assert done == [True, True]


def test_servos_that_are_not_the_calibrated_ones_are_not_moved(bench, tmp_path):
    sim = bench("so101")
    sim.inject("save_register", motor="elbow_flex", address=31, value=3)
    with pytest.raises(SetupError, match="stale"):
        commission(configured(sim, tmp_path, "so101"), Person(sim))
    assert not any(packet["writes"] for packet in sim.wire_log())


def test_a_grip_that_is_stronger_than_estimated_lowers_the_floor(bench, tmp_path):
    sim = bench("so101")
    home = configured(sim, tmp_path, "so101")

    def read_scale():
        """Of a gripper that presses twice as hard as the daemon expects of its duty."""
        ten_newtons_nm = grip_torque_nm(TWELVE_VOLT, sim.rig.joint("gripper").range_ticks, 10)
        return 2 * 10 * abs(sim.truth()["servos"]["gripper"]["duty"]) * 2.94 / ten_newtons_nm / 0.00981

    answers = {
        "scale": "yes",
        "scale.place.gripper": lambda: sim.inject("hard_stop", motor="gripper", min_deg=35),
        "scale.grams.gripper": read_scale,
    }
    commission(home, Person(sim, answers), ["grip"])
    assert load_config(home.config).floors.max_grip_force_n == pytest.approx(
        Floors().max_grip_force_n / 2, abs=1
    )
    assert sim.truth()["joints_deg"]["gripper"] > 45


@pytest.mark.realtime
def test_slow_adapters_lower_the_loop_rate(start, tmp_path):
    sim = start("lekiwi")
    sim.inject("usb_latency", seconds=0.006)
    home = configured(sim, tmp_path, "lekiwi")
    commission(home, Person(sim), ["timing"])
    assert load_config(home.config).rate_hz < 100


def test_one_wrong_key_flips_no_sign_and_swaps_no_wheels(bench, tmp_path):
    sim = bench()
    home = configured(sim, tmp_path, "xlerobot")
    before = home.config.read_text(), sim.calibration_path.read_text()
    slips = {
        "direction.left_arm_shoulder_lift": ["back"],
        "direction.right_arm_gripper": ["close"],
        "direction.base_left_wheel": ["front"],
        "wheel.9": ["right"],
        "wheel.10": ["left"],
        "direction.base_right_wheel": ["front"],
    }
    report = commission(home, owner := Person(sim, answers=slips), ["joints", "wheels"])
    assert report.passed and not report.changes and owner.transcript.count("Watch again") == 6
    assert (home.config.read_text(), sim.calibration_path.read_text()) == before
    assert [sim.register(f"base_{side}_wheel", 5) for side in ("left", "right")] == [9, 10]


@pytest.mark.parametrize(
    ("mirrored", "answers", "words"),
    [
        (None, {"direction.shoulder_lift": "back"}, "do not agree"),
        (None, {"direction.shoulder_lift": ["back", "forward"]}, "would be inside"),
        ("shoulder_lift", {"direction.shoulder_lift": "back"}, "would be inside"),
        ("elbow_flex", {"direction.elbow_flex": "bend"}, "would be unfolded"),
    ],
)
def test_answers_that_cannot_be_true_fail_and_change_nothing(bench, tmp_path, mirrored, answers, words):
    sim = bench("so101", found=Found(1, zeros_off_deg=25))
    home = Home(write_config(tmp_path, sim.ports, sim.calibration_path, robot="so101", zeros=False))
    if mirrored:
        sim.inject("mirror", motor=mirrored)
    report = commission(home, owner := Person(sim, answers=answers), ["joints"])
    assert len(report.failed) == 1 and not report.changes and words in owner.transcript


@pytest.mark.parametrize("robot", ["xlerobot", "xlerobot-0.4", "lekiwi", "so101"])
def test_no_arm_at_rest_is_called_impossible_however_short_its_sweeps(robot):
    body = load_description(robot)
    for seed in range(40):
        layout = Found(seed, zeros_off_deg=25).layout(robot)
        joints = {joint.name: joint for joint in layout.joints}
        zeros = zeros_of(body, msgspec.convert(layout.calibration(), dict[str, MotorCalibration]), {})
        for arm in body.arms.values():
            names = arm.motors[:5]
            q = [(joints[n].ticks(joints[n].rest_deg) - zeros[n].tick) * RAD_PER_TICK for n in names]
            doubts = [math.radians(zeros[name].doubt_deg) for name in names]
            assert poses.inside(body, arm, [*q, 0], doubts) is None, seed


def test_a_tremor_lowers_the_gain_and_one_that_no_gain_calms_fails(bench, tmp_path):
    sim = bench("so101")
    home = configured(sim, tmp_path, "so101", "position_gain = 32")
    sim.inject("tremble", motor="shoulder_pan", above_gain=20)
    assert commission(home, Person(sim), ["tremor"]).passed
    assert load_config(home.config).position_gain == 16
    sim.inject("tremble", motor="elbow_flex", above_gain=0)
    assert commission(home, Person(sim), ["tremor"]).failed == ["tremor.elbow_flex"]
    assert load_config(home.config).position_gain == sim.register("shoulder_pan", 21) == 16


def test_lead_is_turned_on_where_it_is_proven_and_off_where_it_is_not(bench, tmp_path):
    sim = bench("lekiwi")
    home = configured(sim, tmp_path, "lekiwi", 'wheel_control = "speed"')
    assert unusual(commission(home, Person(sim), ["braking"])) == {}
    assert load_config(home.config).wheel_control == "lead"
    sim.inject("quirk", name="ignores_multiplier")
    assert unusual(commission(home, owner := Person(sim), ["braking"])) == {"wheel_control": "note"}
    assert load_config(home.config).wheel_control == "speed" and "base_left_wheel (id 7" in owner.transcript


def test_a_wheel_that_is_slow_to_stop_fails(bench, tmp_path):
    sim = bench()
    sim.rig.servos["base_left_wheel"].shaft.inertia_kg_m2 *= 6
    report = commission(configured(sim, tmp_path, "xlerobot"), Person(sim), ["braking"])
    assert report.failed == ["braking.base_left_wheel"]


def on_the_floor(sim, home, **answers):
    report = commission(home, Person(sim, answers=answers, tape_m=0.003), ["floor"])
    return report, load_config(home.config).description.base


@pytest.mark.parametrize(("robot", "track_m"), [("xlerobot", 0.25), ("xlerobot", 0.52), ("lekiwi", None)])
def test_the_floor_gives_the_wheels_size_and_spacing_despite_a_typing_slip(bench, tmp_path, robot, track_m):
    sim = bench(robot, found=Found(drawn=True, wheel_radius_m=0.0635, track_m=track_m))
    report, base = on_the_floor(sim, configured(sim, tmp_path, robot), **{"floor.drive.cm": [172]})
    assert report.passed and base.wheel_radius_m == pytest.approx(0.0635, rel=0.005)
    assert (base.track_m or 2 * base.omni_radius_m) == pytest.approx(track_m or 0.25, rel=0.01)


@pytest.mark.parametrize(
    ("fault", "answers", "words"),
    [
        ("mirror", {}, "should have gone forward"),
        ("block", {}, "was held back"),
        (None, {"floor.drive.cm": [120, 60, 170, 30]}, "No two of the 4 measurements agree"),
    ],
)
def test_a_drive_that_goes_wrong_stores_nothing(bench, tmp_path, fault, answers, words):
    sim = bench()
    before = (home := configured(sim, tmp_path, "xlerobot")).config.read_text()
    if fault:
        sim.inject(fault, motor="base_left_wheel")
    with pytest.raises(SetupError, match=words):
        on_the_floor(sim, home, **answers)
    assert home.config.read_text() == before and not any(sim.truth()["wheels_mps"].values())


@pytest.mark.parametrize(
    "variation", [Variation(variant="7.4V", friction=2, mass=1.3), Variation(friction=3)]
)
def test_a_stiff_or_heavy_arm_is_not_taken_for_a_faulty_one(bench, tmp_path, variation):
    sim = bench("so101", physics=True, variation=variation, found=Found(3))
    home = Home(write_config(tmp_path, sim.ports, sim.calibration_path, robot="so101", zeros=False))
    assert commission(home, Person(sim), ["servos", "joints"]).failed == []
