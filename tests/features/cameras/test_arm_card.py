"""`robotd calibrate arm --by camera`, on rendered pictures from a camera that nobody has calibrated."""

import statistics

import pytest

from campaigns.arm_zeros import TARGET_M, another_camera, judge, unmeasured
from campaigns.harness.guide import Guide
from robotd.common.errors import SetupError
from robotd.setup.measure_arm import measure_arms
from sim.found import Found

pytestmark = pytest.mark.heavy

OFF = Found(5, zeros_off_deg=25)


def test_the_gripper_is_within_five_millimetres(tmp_path, gl):
    with unmeasured(tmp_path, "xlerobot-0.4", OFF, camera=True) as (sim, home):
        with Guide(sim, sim.rig.layout, 5).filming(sim.rig, another_camera(5)) as guide:
            measure_arms(home, guide, ["left"])
        judged = judge(sim, home, "left")
    assert judged.honest
    assert statistics.median(judged.misses_m) < TARGET_M


def test_with_no_card_in_view_nothing_is_stored(tmp_path):
    with unmeasured(tmp_path, "xlerobot", OFF, camera=True) as (sim, home):
        guide = Guide(sim, sim.rig.layout)
        guide.watch = lambda key, request, sample: sample()
        with guide.filming(sim.rig), pytest.raises(SetupError, match=r"cannot see the card.*--by table"):
            guide.hang = lambda posters: None
            measure_arms(home, guide)
    assert not (home.folder / "zeros.json").exists()


def test_a_camera_that_is_unplugged_is_named_before_an_arm_goes_limp(tmp_path):
    with unmeasured(tmp_path, "xlerobot", OFF, camera=True) as (sim, home):
        guide = Guide(sim, sim.rig.layout)
        with pytest.raises(SetupError, match=r"not plugged in.*--by table"):
            measure_arms(home, guide, by="camera")
    assert not guide.asked
