"""Set-up's other roads: unattended, imported, interrupted, undone and installed."""

import json
import os
import pwd

import pytest

from campaigns.harness.person import Person
from robotd.body.description import BUILT_IN
from robotd.body.description_file import load_description
from robotd.body.zeros import faults
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.envelope.capsule import load_grant
from robotd.envelope.robot import Robot
from robotd.setup import config_file, configure, home
from robotd.setup.adapters import find_adapters, stable_name
from robotd.setup.chain import apart
from robotd.setup.home import Home
from robotd.setup.owner import Unattended
from robotd.setup.restore import restore
from sim.found import Found
from sim.harness.files import write_config
from sim.rig import Variation
from tests.setup.running import eeprom, set_up

pytestmark = pytest.mark.heavy


def nobody(sim):
    return Unattended(Person(sim))


def test_a_robot_that_lerobot_calibrated_needs_no_answers(bench, tmp_path):
    sim = bench(robot := "xlerobot-omni")
    sim.inject("swap_cables")
    config = set_up(tmp_path, sim, nobody(sim))
    assert (config.description.name, config.warnings) == (robot, ())
    assert list(config.buses.values()) == [str(port) for port in reversed(sim.ports.values())]
    theirs = json.loads(sim.calibration_path.read_text())
    assert json.loads((tmp_path / "calibration.json").read_text()) == theirs
    assert not any(servo["torque_on"] for servo in sim.truth()["servos"].values())


@pytest.mark.parametrize("robot", BUILT_IN)
@pytest.mark.parametrize("grant", config_file.GRANTS)
def test_each_grant_fits_each_robot(tmp_path, robot, grant):
    body = load_description(robot)
    (tmp_path / "grant.toml").write_text(config_file.grant_text(grant, body))
    written = load_grant(tmp_path / "grant.toml")
    assert set(written.arms) == set(written.grippers) == (set() if grant == "observer" else set(body.arms))
    assert bool(written.base) == (bool(body.base) and grant in ("cautious", "household", "teleop"))
    assert body.head or not written.head


def test_two_like_arms_are_told_apart_by_hand_by_file_or_by_flag(bench, tmp_path):
    sim = bench("so101-dual")
    sim.inject("swap_cables")
    crossed = {"left": str(sim.ports["right"]), "right": str(sim.ports["left"])}
    with pytest.raises(SetupError, match="--port left=PATH"):
        set_up(tmp_path / "a", sim, nobody(sim))
    assert set_up(tmp_path / "b", sim, Person(sim)).buses == crossed
    assert set_up(tmp_path / "c", sim, nobody(sim), calibration=sim.calibration_path).buses == crossed
    assert set_up(tmp_path / "d", sim, nobody(sim), buses={"left": crossed["left"]}).buses == crossed


def test_cancelling_a_calibration_changes_neither_servos_nor_files_and_keeps_the_finished_arm(
    bench, tmp_path
):
    sim = bench("so101-dual")
    write_config(tmp_path, sim.ports, sim.calibration_path, robot="so101-dual")
    files = [tmp_path / "robotd.toml", sim.calibration_path]
    before = eeprom(sim), [path.read_bytes() for path in files]
    quitter = Person(sim, {"calibrate.sweep.right": KeyboardInterrupt})
    with pytest.raises(KeyboardInterrupt):
        set_up(tmp_path, sim, quitter, calibration="record")
    assert (eeprom(sim), [path.read_bytes() for path in files]) == before
    assert not any(packet["writes"] for packet in sim.wire_log())
    assert not (tmp_path / "calibration.json").exists()

    owner = Person(sim, {"calibrate.sweep.right": [0.05, 0.6, 1.0]})
    config = set_up(tmp_path, sim, owner)
    assert "calibrate.middle.left" not in owner.asked
    assert "hardly moved" in owner.transcript and "less than expected" in owner.transcript
    assert config.grant.name == "ceiling"
    for name, entry in json.loads(sim.calibration_path.read_text()).items():
        new = config.calibration[name]
        for end, tick in (("range_min", new.range_min), ("range_max", new.range_max)):
            assert (
                abs((tick + new.homing_offset - entry[end] - entry["homing_offset"] + 2048) % 4096 - 2048)
                <= 2
            )


def test_numbering_resumes_and_catches_an_owners_slips(bench, tmp_path):
    sim = bench("so101")
    sim.inject("factory_reset")
    sim.inject("connect", bus="main", motors=[])

    def plug(*motors):
        return lambda: sim.inject("connect", bus="main", motors=motors)

    slips = [lambda: True, plug(), plug("shoulder_lift", "gripper"), plug("shoulder_lift")]
    answers = {"robot": "so101", "wiring": "number", "number.shoulder_lift": slips}
    first = Person(sim, answers | {"number.wrist_flex": KeyboardInterrupt})
    with pytest.raises(KeyboardInterrupt):
        set_up(tmp_path, sim, first)
    for words in ("still the last servo", "No servo answers", "several servos with id 1"):
        assert words in first.transcript

    second = Person(sim, {"number.gripper": [plug("elbow_flex"), plug("gripper")]})
    set_up(tmp_path, sim, second)
    assert second.asked[:2] == ["resume", "number.wrist_flex"] and "number.used" in second.asked
    assert [held[5] for held in eeprom(sim).values()] == [1, 2, 3, 4, 5, 6]
    (saved,) = (tmp_path / "servo-backups").iterdir()
    assert {registers[5] for registers in json.loads(saved.read_text())["servos"].values()} == {1}


def test_a_file_that_does_not_fit_is_refused_and_nothing_is_written(bench, tmp_path):
    sim = bench("so101")
    good = json.loads(sim.calibration_path.read_text())
    elbow, pan = good["elbow_flex"], good["shoulder_pan"]
    for words, content in (
        ("0/4095 seam", good | {"elbow_flex": elbow | {"range_min": 0, "range_max": 4095}}),
        (
            "outside its own range",
            good | {"elbow_flex": elbow | {"homing_offset": elbow["homing_offset"] - 300}},
        ),
        ("may be stale", good | {"shoulder_pan": pan | {"homing_offset": pan["homing_offset"] + 9}}),
        ("old format", {"motor_names": list(good)}),
    ):
        (tmp_path / "theirs.json").write_text(json.dumps(content))
        with pytest.raises(SetupError, match=words):
            set_up(tmp_path, sim, nobody(sim), calibration=tmp_path / "theirs.json")
    assert not any(packet["writes"] for packet in sim.wire_log())
    assert not (tmp_path / "robotd.toml").exists()


def test_half_of_a_robot_is_not_taken_for_a_smaller_one(bench, tmp_path):
    sim = bench("so101-dual")
    sim.inject("unplug", bus="right")
    with pytest.raises(SetupError, match="An adapter cannot be opened"):
        set_up(tmp_path, sim, nobody(sim))


def test_a_held_arm_is_not_dropped_unasked(bench, tmp_path):
    sim = bench("so101")
    sim.inject("write_register", motor="shoulder_lift", address=40, value=1)
    with pytest.raises(SetupError, match="--release"):
        set_up(tmp_path, sim, nobody(sim))
    assert sim.truth()["servos"]["shoulder_lift"]["torque_on"]
    set_up(tmp_path, sim, nobody(sim), release=True)
    assert not sim.truth()["servos"]["shoulder_lift"]["torque_on"]


def test_a_failed_save_is_rolled_back_and_a_backup_restores(bench, tmp_path):
    sim = bench("so101")
    sim.inject("save_register", address=21, value=32)
    before = eeprom(sim)
    (tmp_path / "calibration.json").mkdir()
    with pytest.raises(SetupError, match="put back as they were"):
        set_up(tmp_path, sim, Person(sim), calibration="record")
    assert eeprom(sim) == before

    (tmp_path / "calibration.json").rmdir()
    set_up(tmp_path, sim, Person(sim))
    after, calibration = eeprom(sim), load_config(tmp_path / "robotd.toml").calibration
    assert all(after[motor][21] == 16 for motor in before) and after["gripper"][31] != before["gripper"][31]
    (first,) = (tmp_path / "servo-backups").iterdir()
    restore(Home(tmp_path / "robotd.toml"), nobody(sim), first, release=False)
    assert eeprom(sim) == before
    restore(Home(tmp_path / "robotd.toml"), nobody(sim), max(first.parent.iterdir()), release=False)
    assert (eeprom(sim), load_config(tmp_path / "robotd.toml").calibration) == (after, calibration)


def test_an_installed_robot_gets_files_that_its_service_can_read(bench, tmp_path, monkeypatch, systemd):
    sim, data, calls = bench("so101"), tmp_path / "data", systemd / "calls"
    data.mkdir()
    (tmp_path / "etc").mkdir()
    (folder := home.INSTALLED_CONFIG.parent).symlink_to(data)
    (systemd / "ActiveState").write_text("failed")
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())
    monkeypatch.setattr(home, "SERVICE_USER", user.pw_name)
    monkeypatch.setattr(configure, "INSTALLED_STATE", tmp_path / "var")
    umask = os.umask(0o077)
    try:
        config = set_up(folder, sim, nobody(sim), network=None)
    finally:
        os.umask(umask)
    assert folder.is_symlink() and config.state_dir == str(tmp_path / "var")
    key = (data / "tls.key").stat()
    assert (key.st_uid, key.st_mode & 0o777) == (user.pw_uid, 0o600)
    assert [path.name for path in data.rglob("*") if not path.stat().st_mode & 0o004] == ["tls.key"]
    assert calls.read_text() == "start\n"

    os.chown(data / "tls.key", os.geteuid(), -1)
    (systemd / "refuses").touch()
    (systemd / "StatusText").write_text("Cannot listen.")
    with pytest.raises(SetupError, match=r"saved, but .* did not start\. Cannot listen"):
        set_up(folder, sim, nobody(sim), network=None)
    assert (data / "tls.key").stat().st_uid == user.pw_uid
    (systemd / "refuses").unlink()

    # One that waits for an adapter takes the other's port at each try, and one may outlive its config.
    for state in ("activating", "active"):
        calls.unlink()
        (systemd / "ActiveState").write_text(state)
        with pytest.raises(SetupError, match="No USB serial adapter"):
            set_up(folder, sim, nobody(sim), adapters=[])
        assert calls.read_text().split() == ["stop", "start"]
        home.INSTALLED_CONFIG.unlink(missing_ok=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make files in another user's name")
def test_what_sudo_makes_in_a_users_own_folder_is_theirs(bench, tmp_path):
    sim = bench("so101")
    os.chown(tmp_path, 65534, 65534)
    set_up(tmp_path / "robot", sim, nobody(sim), network="tls")
    roots = [path.name for path in (tmp_path / "robot").rglob("*") if path.stat().st_uid != 65534]
    assert roots == []


def test_adapters_get_names_that_survive_a_reboot(bench, tmp_path):
    one, two = (port.resolve() for port in bench().ports.values())
    links = {
        "by-id/usb-1a86_USB_Single_Serial_58FA083324-if00": one,
        "by-id/usb-1a86_USB_Serial-if00-port0": two,
        "by-path/platform-usb-0:1.1:1.0": one,
        "by-path/platform-usb-0:1.2:1.0-port0": two,
        "by-path/unplugged": tmp_path / "gone",
    }
    for name, device in links.items():
        (tmp_path / "serial" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "serial" / name).symlink_to(device)
    names = [str(tmp_path / "serial" / name) for name in links]
    assert find_adapters(tmp_path / "serial") == [names[0], names[3]]
    assert stable_name(str(two), tmp_path / "serial") == names[3]
    assert find_adapters(tmp_path / "nowhere") == []


@pytest.mark.parametrize(
    "text",
    [
        '# mine\nrobot = "so101"\n[body]\nsigns = { wrist_roll = -1 }\n',
        '\ufeff# mine\r\nrobot = "so101"\r\nbody.signs.wrist_roll = -1\r\n',
        '# mine\nrobot = "so101"\n[body.signs]\nwrist_roll = -1\n[floors]\n',
        '{"robot": "so101", "body": {"signs": {"wrist_roll": -1}}}',
    ],
)
def test_a_correction_keeps_what_the_owner_wrote(tmp_path, text):
    (path := tmp_path / "robotd.conf").write_text(text)
    config_file.change(Home(path), {("body", "signs", "elbow_flex"): -1, ("rate_hz",): 75})
    changed = config_file.read(path)
    assert (changed["rate_hz"], changed["body"]) == (75, {"signs": {"wrist_roll": -1, "elbow_flex": -1}})
    assert ("# mine" in path.read_text()) == ("# mine" in text)


def zero_errors_deg(sim, config):
    """By motor: how far robotd's zero is from the true one, and its stated doubt."""
    servos = sim.truth()["servos"]
    return {
        name: (abs(apart(round(zero.tick), round(servos[name]["zero_tick"]))) * 360 / 4096, zero.doubt_deg)
        for name, zero in Robot(config).zeros.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_sweeps_that_are_short_or_cross_the_seam_leave_each_zero_within_its_doubt(bench, tmp_path, seed):
    sim = bench(found=Found(seed, long_grippers=["left_arm_gripper"]))
    for index, joint in enumerate(sim.rig.layout.joints[:14]):
        sim.inject(
            "save_register", motor=joint.name, address=31, value=(seed * 900 + index * 700) % 4000 - 2000
        )
    short_deg = {"left_arm_shoulder_pan": 90, "right_arm_elbow_flex": -50, "right_arm_shoulder_lift": 15}
    owner = Person(
        sim,
        answers={"robot": "xlerobot", "calibrate.short": "yes"},
        seed=seed,
        hand_deg=4.8,
        short_deg=short_deg,
    )
    config = set_up(tmp_path, sim, owner, calibration="record")
    assert "seam" in owner.transcript and "robotd calibrate arm" in owner.transcript
    assert faults(config.description, config.calibration, config.zeros) == []
    errors = zero_errors_deg(sim, config)
    assert {name: pair for name, pair in errors.items() if pair[0] > pair[1]} == {}
    tilt = config.calibration["head_motor_2"]
    assert (tilt.range_max - tilt.range_min) * 360 / 4096 > 125


def test_an_imported_head_is_held_level_once_and_the_kit_is_asked_for_once(bench, tmp_path):
    sim = bench("xlerobot-0.4", found=Found(), variation=Variation(variant="7.4V"))
    config = set_up(tmp_path, sim, nobody(sim), calibration=sim.calibration_path)
    assert {fault.limb for fault in faults(config.description, config.calibration, config.zeros)} == {"head"}
    assert (
        config.description.base.unstated
        and not {"servo_variant", "battery"} & config_file.read(tmp_path / "robotd.toml").keys()
    )

    owner = Person(sim, answers={"battery": "2s-lithium"})
    config = set_up(tmp_path, sim, owner, robot="xlerobot-0.4")
    assert zero_errors_deg(sim, config)["head_motor_2"][0] < 0.5
    assert json.loads((tmp_path / "calibration.json").read_text()) == sim.rig.calibration()
    base = config.description.base
    assert (base.wheel_radius_m, base.track_m) == (0.0635, sim.rig.layout.track_m)
    assert (config.battery, set(config.variants.values())) == ("2s-lithium", {"7.4V"})

    assert set_up(tmp_path, sim, again := Person(sim)).zeros == config.zeros
    assert again.asked == ["calibration"]
