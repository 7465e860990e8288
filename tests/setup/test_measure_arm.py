"""`robotd calibrate arm`, on emulated servos whose zeros are off, with a scripted owner's hands."""

import contextlib
import statistics

import pytest

from campaigns.arm_zeros import judge, unmeasured
from campaigns.harness.guide import Guide
from robotd.body import zeros
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.setup import guiding
from robotd.setup.chain import Chain
from robotd.setup.measure_arm import measure_arms
from sim.found import Found

OFF = Found(3, zeros_off_deg=25)


@pytest.fixture
def robot(tmp_path, monkeypatch):
    monkeypatch.setattr(guiding, "_STILL_S", 0.01)
    with contextlib.ExitStack() as stack:
        yield lambda name="so101", found=OFF: stack.enter_context(unmeasured(tmp_path, name, found))


def denied(home):
    config = load_config(home.config)
    return {fault.limb for fault in zeros.faults(config.description, config.calibration, config.zeros)}


def slip(key_end, joint, degrees, times=99):
    """That joint is off by this much, the first few times that the owner does that."""
    left = [times]

    def slips(key, angles):
        if key.endswith(key_end) and left[0]:
            angles[joint] += degrees
            left[0] -= 1

    return slips


def test_both_denied_arms_are_measured_in_turn_and_only_torque_off_is_written(robot):
    sim, home = robot("so101-dual")
    assert denied(home) == {"left_arm", "right_arm"}
    with Chain(str(sim.ports["left"])) as chain:
        chain.write(2, {40: b"\1"})
    lerobots, written = sim.calibration_path.read_bytes(), len(sim.wire_log())
    guide = Guide(sim, sim.rig.layout)

    measure_arms(home, guide, ["left"])
    first = load_config(home.config).zeros
    assert denied(home) == {"right_arm"}
    measure_arms(home, guide, ["right"])

    assert not denied(home)
    assert first.items() <= load_config(home.config).zeros.items()
    assert judge(sim, home, "left").honest and judge(sim, home, "right").honest
    assert sim.calibration_path.read_bytes() == lerobots
    assert [key for key in guide.asked if "release" in key] == ["measure.release.left"]
    writes = [write for packet in sim.wire_log()[written:] for write in packet["writes"]]
    assert [(it["motor"], it["registers"]) for it in writes] == [("left_arm_shoulder_lift", {40: 0})]
    assert "mm from where robotd thinks it is" in guide.transcript


def test_a_well_swept_arm_comes_out_no_worse_than_the_eye_would_leave_it(robot):
    sim, home = robot(found=Found(1))
    measure_arms(home, Guide(sim, sim.rig.layout))
    judged = judge(sim, home, "left")
    assert judged.honest
    assert judged.doubts_deg[0] < 6
    assert statistics.median(judged.misses_m) < 0.012


@pytest.mark.heavy
def test_a_touch_in_the_air_is_asked_for_again(robot):
    sim, home = robot()
    guide = Guide(sim, sim.rig.layout, slips=slip("left.shallow", 1, -8, times=1))
    measure_arms(home, guide)
    assert guide.asked.count("measure.touch.left.left.shallow") == 2
    assert judge(sim, home, "left").honest


def near_spot_only(guide):
    touch = guide._touch
    guide._touch = lambda key, arm, spot, slant: touch(key, arm, "near", slant)


def sides_swapped(guide):
    touch, other = guide._touch, {"left": "right", "right": "left"}
    guide._touch = lambda key, arm, spot, slant: touch(key, arm, other.get(spot, spot), slant)


def never_slanted(guide):
    touch = guide._touch
    guide._touch = lambda key, arm, spot, slant: slant == "steep" and touch(key, arm, spot, slant)


def always(*mistake):
    return lambda guide: setattr(guide, "slips", slip(*mistake))


@pytest.mark.parametrize(
    ("mistake", "step"),
    [
        pytest.param(near_spot_only, "Spread the spots", id="one spot"),
        pytest.param(never_slanted, "Lower the wrist", id="Enter twice"),
        pytest.param(always("pose.left", 4, 90), "jaw on top", id="rolled"),
        pytest.param(sides_swapped, "as the arm sees them", id="sides", marks=pytest.mark.heavy),
        pytest.param(always("pose.left", 0, 25), "straight ahead", id="askew", marks=pytest.mark.heavy),
        pytest.param(always("pose.left", 3, 30), "wrist_flex was", id="no L", marks=pytest.mark.heavy),
        pytest.param(always("far.steep", 1, -8), "far spot do not", id="stray", marks=pytest.mark.heavy),
    ],
)
def test_a_mistake_is_refused_with_the_next_step_and_nothing_is_stored(robot, mistake, step):
    sim, home = robot()
    mistake(guide := Guide(sim, sim.rig.layout))
    with pytest.raises(SetupError, match=f"(?s){step}.*Nothing was stored.*robotd calibrate arm"):
        measure_arms(home, guide)
    assert not (home.folder / "zeros.json").exists()


@pytest.mark.heavy
def test_a_joint_that_counts_backwards_is_refused(robot):
    sim, home = robot()
    sim.inject("mirror", motor="elbow_flex")
    with pytest.raises(SetupError, match="commission --only joints"):
        measure_arms(home, Guide(sim, sim.rig.layout))


@pytest.mark.parametrize(
    ("found", "given", "why"),
    [
        (Found(seam=["elbow_flex"]), {}, "elbow_flex was swept across.*robotd setup"),
        (OFF, {"arms": ["middle"]}, 'no arm "middle"'),
        (OFF, {"by": "camera"}, "--by table"),
    ],
)
def test_what_cannot_work_is_refused_before_the_owner_is_asked_for_anything(robot, found, given, why):
    sim, home = robot(found=found)
    guide = Guide(sim, sim.rig.layout)
    with pytest.raises(SetupError, match=why):
        measure_arms(home, guide, **given)
    assert not guide.asked


def test_servos_that_hold_another_calibration_are_refused(robot):
    sim, home = robot()
    sim.inject("save_register", motor="elbow_flex", address=31, value=7)
    with pytest.raises(SetupError, match="calibration is stale"):
        measure_arms(home, Guide(sim, sim.rig.layout))
