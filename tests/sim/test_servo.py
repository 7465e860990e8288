"""The emulated servo's registers, quirks and protections, seen through bus bytes."""

import pytest

from sim.rig import Rig, Variation
from tests.sim.host import Host, packet, raw

PAN, ROLL, GRIPPER, WHEEL = "head_motor_1", "left_arm_wrist_roll", "left_arm_gripper", "base_right_wheel"


def status(host, motor):
    return host.send(motor, 1)[4]


def test_servos_start_as_calibrated_and_limp(rig, host):
    for motor, entry in rig.calibration().items():
        found = [host.read(motor, address) for address in (3, 7, 9, 11, 31, 33, 40, 48, 55)]
        assert found == [
            777,
            250,
            entry["range_min"],
            entry["range_max"],
            entry["homing_offset"],
            0,
            0,
            1000,
            1,
        ]
        assert entry["range_min"] <= host.read(motor, 56) <= entry["range_max"]


def test_a_goal_turns_torque_on_even_beside_a_torque_off(host):
    host.send(PAN, 3, 40, 0, 0, *raw(42, 2300))
    host.rig.step(1)
    assert host.read(PAN, 40) == 1
    assert host.read(PAN, 56) == pytest.approx(2300, abs=3)


def test_a_wheel_speed_of_zero_turns_torque_on_but_a_joint_speed_does_not(host):
    host.write(WHEEL, 33, 1)
    host.write(WHEEL, 46, 0)
    host.write(PAN, 46, 100)
    assert (host.read(WHEEL, 40), host.read(PAN, 40)) == (1, 0)


def test_the_other_firmware_leaves_torque_off_after_a_goal():
    host = Host(Rig(physics=False, variation=Variation(goal_turns_torque_on=False)))
    host.write(PAN, 42, 2300)
    assert host.read(PAN, 40) == 0


@pytest.mark.parametrize("jumps", [False, True])
def test_torque_on_alone_holds_where_a_hand_left_the_joint(jumps):
    host = Host(Rig(physics=False, variation=Variation(torque_on_jumps=jumps)))
    host.write(PAN, 42, 2000)
    host.write(PAN, 40, 0)
    host.rig.inject("move_joint", motor=PAN, angle_deg=40)
    host.write(PAN, 40, 1)
    host.rig.step(1)
    assert host.read(PAN, 42) == 2000
    assert host.read(PAN, 56) == pytest.approx(2000 if jumps else host.ticks(PAN, 40), abs=3)


def test_a_wheel_keeps_turning_without_a_host_and_resumes_after_torque_off(rig, host):
    host.drive(0, -1020, 30)
    assert host.read(WHEEL, 58) == -1000
    assert host.read(WHEEL, 60) > 250
    host.write(WHEEL, 40, 0)
    rig.step(2)
    assert host.read(WHEEL, 58) == 0
    host.write(WHEEL, 40, 1)
    rig.step(1)
    assert host.read(WHEEL, 58) == -1000


def test_goal_equal_to_present_slams_to_the_limit_from_outside_it(rig, host):
    rig.inject("move_joint", motor="head_motor_2", angle_deg=80)
    host.write("head_motor_2", 42, host.read("head_motor_2", 56))
    rig.step(1)
    assert host.read("head_motor_2", 56) == pytest.approx(host.read("head_motor_2", 11), abs=3)


@pytest.mark.parametrize("reset_turns", [False, True])
def test_goal_equal_to_present_is_a_turn_away_across_the_seam(rig, host, reset_turns):
    rig.inject("move_joint", motor=WHEEL, angle_deg=200)
    if reset_turns:
        host.send(WHEEL, 0x0A)
    host.write(WHEEL, 42, host.read(WHEEL, 56))
    rig.step(3)
    assert rig.servo(WHEEL).shaft.angle_rad == pytest.approx(3.49 if reset_turns else -2.79, abs=0.02)


@pytest.mark.parametrize(("gap_s", "moves"), [(0, False), (0.002, True)])
def test_a_quick_second_write_cancels_a_goal_that_still_reads_back(rig, host, gap_s, moves):
    host.send(PAN, 3, 7, 0)
    host.send(PAN, 3, 42, *raw(42, 2500))
    rig.step(gap_s)
    host.send(PAN, 3, 48, *raw(48, 900))
    rig.step(1)
    assert host.read(PAN, 42) == 2500
    assert (abs(host.read(PAN, 56) - 2500) < 5) == moves


@pytest.mark.parametrize(("phase", "low", "high"), [(12, 1500, 3100), (4, 0, 0)])
def test_a_broadcast_wheel_stop_lifts_a_joints_speed_limit(rig, host, phase, low, high):
    host.write(PAN, 18, phase)
    host.write(PAN, 46, 200)
    host.write(PAN, 42, 3000)
    rig.step(0.5)
    assert host.read(PAN, 58) == 200
    assert rig.buses["left"].exchange(packet(254, 3, 46, 0, 0)) == b""
    rig.step(0.2)
    assert low <= host.read(PAN, 58) <= high


def test_phase_bits_scale_speed_and_report_turns(rig, host):
    host.write(WHEEL, 18, 8 | 16)
    host.drive(0, 40, 3)
    assert host.read(WHEEL, 58) == 40
    assert host.read(WHEEL, 56) > 7000


def test_acceleration_ramps_the_target(rig, host):
    start = host.read(PAN, 56)
    host.write(PAN, 41, 5)
    host.write(PAN, 42, 3000)
    rig.step(1)
    assert host.read(PAN, 67) - start == pytest.approx(250, abs=5)
    assert host.read(PAN, 66) == 1


def test_acceleration_0_is_no_ramp_at_all(rig, host):
    start = host.read(PAN, 56)
    host.write(PAN, 42, 3000)
    rig.step(0.05)
    assert host.read(PAN, 67) - start == pytest.approx(0.05 * 3070, abs=3)


def test_a_restart_is_silent_and_forgets_all_that_was_not_saved(rig, host):
    host.write(WHEEL, 55, 0)
    host.write(WHEEL, 16, 700)
    host.write(WHEEL, 55, 1)
    host.write(WHEEL, 48, 200)
    host.drive(0, 500, 0.1)
    assert host.send(WHEEL, 8) == b""
    rig.step(1.7)
    assert host.send(WHEEL, 1) == b""
    rig.step(0.2)
    assert [host.read(WHEEL, address) for address in (33, 40, 46, 48, 65)] == [0, 0, 0, 700, 0]
    assert rig.servo(WHEEL).eeprom_writes == 1


def test_a_mode_change_zeroes_torque_ramp_and_speed(host):
    host.drive(0, 500, 0.1)
    host.write(WHEEL, 33, 1)
    assert host.read(WHEEL, 46) == 500
    host.write(WHEEL, 33, 0)
    assert [host.read(WHEEL, address) for address in (40, 41, 46)] == [0, 0, 0]


def test_pwm_and_step_modes(rig, host):
    host.write(WHEEL, 33, 2)
    host.write(WHEEL, 44, -500)
    host.write(WHEEL, 40, 1)
    start = host.read(PAN, 56)
    host.write(PAN, 33, 3)
    host.write(PAN, 42, -100)
    host.write(PAN, 42, -100)
    rig.step(1)
    assert host.read(WHEEL, 58) == pytest.approx(-1700, abs=50)
    assert host.read(PAN, 56) == pytest.approx(start - 200, abs=3)


def test_a_new_offset_moves_an_energised_joint(rig, host):
    host.write(PAN, 42, host.read(PAN, 56))
    host.write(PAN, 31, host.read(PAN, 31) + 114)
    rig.step(1)
    assert rig.truth()["joints_deg"][PAN] == pytest.approx(10, abs=0.62)


def test_equal_limits_clamp_nothing(rig, host):
    host.write(WHEEL, 11, 0)
    host.write(WHEEL, 42, 3000)
    rig.step(1)
    assert host.read(WHEEL, 56) == pytest.approx(3000, abs=3)


def test_staged_write_rezero_backup_and_restore(rig, host):
    host.send(PAN, 4, 21, 16)
    assert host.read(PAN, 21) == 32
    rig.buses["left"].exchange(packet(254, 5))
    assert host.read(PAN, 21) == 16
    host.write(ROLL, 40, 128)
    assert host.read(ROLL, 56) == pytest.approx(2048, abs=1)
    host.send(ROLL, 0x0B, *raw(42, 1000))
    assert host.read(ROLL, 56) == pytest.approx(1000, abs=1)
    host.send(PAN, 9)
    host.write(PAN, 21, 8)
    host.send(PAN, 6)
    host.send(ROLL, 6)
    assert (host.read(PAN, 21), host.read(ROLL, 31)) == (16, 85)


def test_read_only_registers_acknowledgement_id_and_baud(rig, host):
    host.write(PAN, 3, 1)
    host.write(PAN, 8, 0)
    assert host.write(PAN, 21, 30) == b""
    assert host.read(PAN, 3) == 777
    host.write(PAN, 5, 20)
    assert rig.buses["left"].exchange(packet(20, 1)) == packet(20, 0)
    host.write(ROLL, 6, 1)
    assert host.send(ROLL, 1) == b""


def stall(host, limit):
    host.rig.inject("block", motor=GRIPPER)
    host.write(GRIPPER, 48, limit)
    host.write(GRIPPER, 42, 2500)


def test_overcurrent_cuts_torque_until_the_next_goal(rig, host):
    host.write(GRIPPER, 36, 95)
    stall(host, 900)
    rig.step(1.9)
    assert (status(host, GRIPPER), host.read(GRIPPER, 69)) == (0, 336)
    rig.step(0.3)
    assert (status(host, GRIPPER), host.read(GRIPPER, 40)) == (8, 0)
    host.write(GRIPPER, 42, 2500)
    assert (status(host, GRIPPER), host.read(GRIPPER, 40)) == (0, 1)


def test_overload_drops_the_output_until_demand_falls(rig, host):
    host.write(GRIPPER, 28, 511)
    stall(host, 1000)
    rig.step(2.3)
    assert (status(host, GRIPPER), host.read(GRIPPER, 60)) == (32, -200)
    host.write(GRIPPER, 42, host.read(GRIPPER, 56))
    rig.step(1)
    assert status(host, GRIPPER) == 0


def test_a_torque_limit_at_the_threshold_never_overloads(rig, host):
    host.write(GRIPPER, 36, 25)
    stall(host, 250)
    rig.step(5)
    assert (status(host, GRIPPER), host.read(GRIPPER, 60)) == (0, -250)


def test_heat_cuts_the_output_and_drive_resumes_by_itself(rig, host):
    stall(host, 400)
    rig.inject("temperature", motor=GRIPPER, celsius=72)
    rig.step(1)
    assert [host.read(GRIPPER, address) for address in (65, 40, 60)] == [4, 1, 0]
    while status(host, GRIPPER):
        rig.step(0.5)
    rig.step(0.1)
    assert host.read(GRIPPER, 60) == -400
    assert rig.servo(GRIPPER).register(63) in (64, 65)


def test_voltage_only_flags_and_a_brown_out_restarts():
    host = Host(Rig(physics=False, variation=Variation(variant="7.4V")))
    host.write(PAN, 42, 2300)
    host.rig.inject("supply", volts=12)
    host.rig.step(1)
    assert (status(host, PAN), host.read(PAN, 62)) == (1, 117)
    assert host.read(PAN, 56) == pytest.approx(2300, abs=3)
    host.rig.inject("supply", volts=1)
    host.rig.step(3)
    assert host.send(PAN, 1) == b""
    host.rig.clear("supply")
    host.rig.step(2)
    assert (status(host, PAN), host.read(PAN, 40), host.read(PAN, 62)) == (0, 0, 71)
