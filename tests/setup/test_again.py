"""Recording a calibration on a robot that has one, and what was made under that."""

import json
import math

import pytest

from campaigns.harness.person import Person
from robotd.body.zeros import faults
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.envelope.robot import Robot
from robotd.features.cameras.lens import on_head
from robotd.features.cameras.settings import cameras_of
from robotd.setup import config_file
from robotd.setup.doctor import examine
from robotd.setup.home import Home
from robotd.setup.restore import restore
from sim.cameras.optics import calibration
from sim.found import EXACT, Found
from sim.harness.files import write_config
from tests.setup.running import eeprom, set_up

pytestmark = pytest.mark.heavy


def test_mending_one_arm_leaves_the_degrees_and_zeros_of_the_other_parts(bench, tmp_path):
    sim = bench(found=Found(zeros_off_deg=15, seam=["left_arm_elbow_flex"]))
    old = load_config(write_config(tmp_path, sim.ports, sim.calibration_path, layout=sim.layout))
    new = set_up(tmp_path, sim, Person(sim))
    assert faults(new.description, new.calibration, new.zeros) == []
    for name in old.zeros:
        if not name.startswith("left_arm"):
            assert (new.calibration[name], new.zeros[name]) == (old.calibration[name], old.zeros[name])


def test_set_up_names_a_limb_that_it_leaves_denied(bench, tmp_path):
    sim = bench("so101", found=Found(swept_deg={"shoulder_pan": (-30, 120)}))
    set_up(tmp_path, sim, owner := Person(sim))
    assert "The left arm may not move yet. shoulder_pan was swept over" in owner.transcript


@pytest.mark.parametrize(("horn_deg", "hand_deg"), [(0, 4), (40, 0)])
def test_a_fitted_camera_points_the_same_way_after_its_head_is_recorded_anew(
    bench, tmp_path, horn_deg, hand_deg
):
    sim, extra = bench(found=EXACT), '[cameras.head]\nsource = "camera"\ncalibration = "lens.json"\n'
    (tmp_path / "lens.json").write_text(json.dumps(calibration("head") | {"mount_rpy_deg": [0.4, 3, -0.7]}))
    entries = json.loads(sim.calibration_path.read_text())
    tilt = entries["head_motor_2"]
    tilt["homing_offset"] = (tilt["homing_offset"] + round(horn_deg * 4096 / 360) + 2047) % 4096 - 2047
    (tmp_path / "old.json").write_text(json.dumps(entries))

    def pitch_deg(config):
        tilt_rad = (
            Robot(config).scales["head_motor_2"].to_rad(sim.truth()["servos"]["head_motor_2"]["zero_tick"])
        )
        place = on_head(config.description.head, cameras_of(config)["head"].lens.mount, 0, tilt_rad)
        return math.degrees(place.angles()[1])

    path = write_config(tmp_path, sim.ports, tmp_path / "old.json", layout=sim.layout, extra=extra)
    zeros = json.loads((tmp_path / "zeros.json").read_text())
    zeros["joints"]["head_motor_2"]["calibration"][0] = tilt["homing_offset"]
    (tmp_path / "zeros.json").write_text(json.dumps(zeros))
    assert pitch_deg(load_config(path)) == pytest.approx(3, abs=0.2)
    owner = Person(sim, {"calibrate.anew.left": "no", "calibrate.anew.right": "no"}, hand_deg=hand_deg)
    assert pitch_deg(set_up(tmp_path, sim, owner, calibration="record")) == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize(
    ("robot", "track_m", "mount"), [("xlerobot-0.4", 0.3, "forward"), ("xlerobot", 0.36, "front")]
)
def test_a_config_from_before_there_were_two_versions_is_asked_for_both_and_keeps_its_signs(
    bench, tmp_path, robot, track_m, mount
):
    sim = bench(robot, found=Found(track_m=track_m))
    path = write_config(tmp_path, sim.ports, sim.calibration_path, zeros=False)
    old_body = {"mount": "front", "track_m": 0.45, "signs": {"left_arm_elbow_flex": -1}}
    config_file.change(Home(path), {("body",): None})
    config_file.change(Home(path), {("body", key): value for key, value in old_body.items()})
    config = set_up(tmp_path, sim, Person(sim, {"robot": robot}))
    assert config.description.name == robot
    assert config_file.read(path)["body"] == old_body | {
        "mount": mount,
        "track_m": track_m,
        "wheel_radius_m": sim.layout.wheel_radius_m,
    }
    set_up(tmp_path, sim, again := Person(sim))
    assert not {"robot", "mount", "track", "wheel_diameter"} & set(again.asked)


def test_restoring_a_calibration_brings_back_its_zeros_and_its_cameras_aim(bench, tmp_path):
    sim, extra = bench(found=Found()), '[cameras.head]\nsource = "camera"\ncalibration = "lens.json"\n'
    (tmp_path / "lens.json").write_text(json.dumps(calibration("head") | {"mount_rpy_deg": [0.4, 3, -0.7]}))
    path = write_config(tmp_path, sim.ports, sim.calibration_path, layout=sim.layout, extra=extra)
    old = load_config(path)
    new = set_up(tmp_path, sim, Person(sim, hand_deg=4), calibration="record")
    for wanted in (old, new):  # the second undoes the first
        restore(Home(path), Person(sim), max((tmp_path / "servo-backups").iterdir()), release=False)
        now = load_config(path)
        assert (now.calibration, now.zeros, now.warnings) == (wanted.calibration, wanted.zeros, ())
        aims = [cameras_of(config)["head"].lens.mount.rpy_deg for config in (now, wanted)]
        assert aims[0] == pytest.approx(aims[1], abs=0.05)


def test_damaged_zeros_end_set_up_before_it_writes_and_the_step_that_is_given_works(bench, tmp_path):
    sim, zeros = bench(found=Found()), tmp_path / "zeros.json"
    path, before = write_config(tmp_path, sim.ports, sim.calibration_path, layout=sim.layout), eeprom(sim)
    zeros.write_text(zeros.read_text()[:200])
    with pytest.raises(SetupError, match=r"(?s)zeros\.json is not valid JSON.*move it away"):
        set_up(tmp_path, sim, Person(sim), calibration="record")
    assert eeprom(sim) == before
    (fault,) = (it for it in examine(Home(path), (), dict, tmp_path) if it.level == "fail")
    assert "zeros.json" in fault.cause and "move it away" in fault.fix
    zeros.rename(tmp_path / "damaged.json")
    assert set(set_up(tmp_path, sim, Person(sim)).zeros) == {"head_motor_1", "head_motor_2"}


def test_the_doctor_tells_why_the_base_only_creeps(bench, tmp_path):
    sim = bench()
    path = write_config(tmp_path, sim.ports, sim.calibration_path)
    config_file.change(Home(path), {("body", "wheel_radius_m"): None})
    assert sum("only creeps" in it.cause for it in examine(Home(path), (), dict, tmp_path)) == 1
