"""Which readings are believed, and what about a servo is a reason to stop."""

import math

import pytest
from pytest import approx

from firmware_limits import registers
from firmware_limits.latch import Cause
from firmware_limits.motor import SEVEN_VOLT
from robotd.control import health
from robotd.control.state import Enabling
from robotd.envelope import messages as m
from tests.control.stop_path.bench import (
    AT,
    DT,
    HEAD,
    JAW,
    LIFT,
    PAN,
    WHEEL,
    Bench,
    disabled,
    enabled,
    stopped,
)

PAN_LABEL = "left_arm_shoulder_pan (id 1 on the left bus)"
REACH = 155  # 30 ticks of jitter, and 4000 tick/s for the two periods in which both readings were taken


def read(bench, times=1, gap_s=DT, **more):
    """The last reading's fault. Nothing acts on it."""
    for _ in range(times):
        inputs = bench.inputs(gap_s, **more)
        bench.state.now_s = inputs.now_s
        fault = health.take_readings(bench.context(), inputs)
        bench.state.read_at_s = inputs.now_s
    return fault


def believes(bench, name, position, gap_s=DT, **fields):
    bench.reads(name, position=position, **fields)
    read(bench, gap_s=gap_s)
    return bench[name].fresh


def drift(what, register, found, expected, label=PAN_LABEL):
    return Cause(
        "servo.drift",
        f"{label} has its {what} (register {register}) at {found}, not {expected}. "
        "End any other program that uses the bus, then reset.",
    )


def test_a_sound_reading_is_taken_and_ends_a_silence():
    bench = enabled()
    bench[PAN].silent_s = 0.04
    bench.has_long_read(PAN, position=AT + 7, speed=-50, temperature_c=31, voltage_dv=112)
    assert read(bench) is None
    servo = bench[PAN]
    assert (servo.position, servo.speed, servo.temperature_c, servo.voltage_v) == (AT + 7, -50, 31, 11.5)
    assert (servo.feedback, servo.read_at_s, servo.silent_s) == (bench.seen[PAN], bench.state.now_s, 0)
    assert (servo.fresh, servo.live, servo.hot) == (True, True, False)
    assert (servo.refused_position, bench.state.doubted, bench.state.rejected_readings) == (None, None, 0)


def test_a_servo_that_is_not_set_up_is_taken_as_found_and_is_not_live():
    bench = Bench()
    bench.reads(PAN, goal=1000, goal_speed=300, effort=1000, acceleration=0)
    assert read(bench) is None
    assert (bench[PAN].goal, bench[PAN].goal_speed, bench[PAN].effort, bench[PAN].live) == (
        1000,
        300,
        1000,
        False,
    )
    bench.has_long_read(PAN, status=2)
    assert read(bench).code == "servo.faulted"


def test_a_missed_reply_keeps_the_last_reading_but_the_servo_is_not_live():
    bench = enabled()
    bench.mute = {PAN}
    assert read(bench, 2) is None
    assert (bench[PAN].fresh, bench[PAN].live, bench[PAN].silent_s, bench[PAN].position) == (
        False,
        False,
        2 * DT,
        AT,
    )


@pytest.mark.parametrize(("silent_s", "mute"), [(0.0999, False), (0.1 - 1e-9, True), (0.1, True)])
def test_a_servo_is_mute_after_100_ms_however_the_periods_round(silent_s, mute):
    bench = enabled()
    bench.mute, bench[PAN].silent_s = {PAN}, silent_s - DT
    detail = "No answer on the left bus from id 1 (left_arm_shoulder_pan). Check the cable into id 1."
    assert read(bench) == (Cause("servo.mute", detail) if mute else None)


def test_a_loose_cable_names_each_servo_that_has_been_silent_for_50_ms_and_the_first_plug():
    bench = enabled()
    for name, silent_s in {PAN: 0.0499, LIFT: 0.05, JAW: 0.1, WHEEL: 0.06}.items():
        bench[name].silent_s = silent_s
    assert health.trouble(bench.context()) == Cause(
        "servo.mute",
        "No answer on the left bus from id 2 (left_arm_shoulder_lift), id 6 (left_arm_gripper). "
        "Check the cable into id 2. "
        "No answer on the right bus from id 9 (base_left_wheel). Check the cable into id 9.",
    )


def test_a_bus_on_which_nothing_answers_is_blamed_on_its_power():
    bench = enabled("bare")
    bench.mute = set(bench.seen)
    assert read(bench, 7) == Cause(
        "servo.mute",
        "Nothing answers on the main bus: id 9 (l), id 10 (r). Check its servo power and first cable.",
    )


def test_the_first_fault_of_a_tick_is_reported_and_every_servo_is_still_read():
    bench = enabled()
    bench.has_long_read(PAN, status=8)
    bench.mute, bench[LIFT].silent_s = {LIFT}, 0.1
    bench.reads(JAW, acceleration=0)
    bench.overwrite(HEAD, 21, 16)
    assert read(bench, audited=[HEAD]).code == "servo.faulted"
    assert (bench[JAW].profiled, bench[HEAD].settings[21]) == (None, 16)


@pytest.mark.parametrize(
    ("by", "believed"), [(REACH, True), (-REACH, True), (REACH + 1, False), (-REACH - 1, False)]
)
def test_a_position_further_than_the_servo_could_turn_is_refused(by, believed):
    bench = enabled()
    assert believes(bench, PAN, AT + by) == believed
    assert bench[PAN].position == (AT + by if believed else AT)


@pytest.mark.parametrize(("by", "believed"), [(1092, True), (1093, False)])
def test_a_pause_of_the_computer_leaves_time_to_have_turned(by, believed):
    assert believes(enabled(), WHEEL, AT + by, gap_s=0.25) == believed


@pytest.mark.parametrize(
    ("was", "now", "believed"),
    [
        (4095, 0, True),
        (0, 4095, True),
        (4000, 59, True),
        (4000, 60, False),
        (59, 4000, True),
        (60, 4000, False),
    ],
)
def test_a_wheel_may_cross_the_encoders_seam(was, now, believed):
    bench = enabled()
    bench[WHEEL].position = was
    assert believes(bench, WHEEL, now) == believed


@pytest.mark.parametrize(("was", "now"), [(0, -1), (4095, 4096)])
@pytest.mark.parametrize("make", [enabled, Bench])
def test_a_position_off_the_encoder_is_never_believed(make, was, now):
    bench = make()
    bench[WHEEL].position = was
    assert not believes(bench, WHEEL, now)


@pytest.mark.parametrize("turns", [-1, 0, 2])
def test_a_servo_left_in_multi_turn_mode_is_read_within_one_turn(turns):
    bench = Bench()
    bench.overwrite(PAN, registers.PHASE, 0x1C)
    read(bench, audited=[PAN])
    assert believes(bench, PAN, AT + 5 + 4096 * turns)
    assert bench[PAN].position == bench[PAN].feedback.position == AT + 5


def test_no_other_bit_of_the_phase_excuses_a_position_off_the_encoder():
    bench = Bench()
    bench.overwrite(PAN, registers.PHASE, 0xEF)
    read(bench, audited=[PAN])
    assert not believes(bench, PAN, AT + 4096)


def test_a_jump_is_doubted_once_and_counted_each_time_until_the_truth_returns():
    bench = enabled()
    assert not believes(bench, PAN, 3000)
    assert (bench.state.doubted, bench[PAN].refused_position, bench[PAN].silent_s) == (PAN, 3000, DT)
    assert not believes(bench, PAN, 3001)
    assert (bench.state.doubted, bench[PAN].refused_position, bench.state.rejected_readings) == (
        None,
        3001,
        2,
    )
    assert believes(bench, PAN, AT)
    assert bench[PAN].refused_position is None


def test_a_position_that_stays_false_is_a_fault_and_is_never_taken_while_enabled():
    bench = enabled()
    bench.reads(PAN, position=3000)
    assert read(bench, 6) is None
    assert read(bench) == Cause(
        "servo.implausible",
        f"{PAN_LABEL} reports position 3000 where it was at 2050, which cannot be true. "
        "Check its encoder and cable, then reset.",
    )
    bench[PAN].silent_s = 60.0
    assert not believes(bench, PAN, 3000)


@pytest.mark.parametrize(("ago_s", "code"), [(0.0999, "servo.implausible"), (0.1, "servo.mute")])
def test_a_servo_that_garbles_a_reply_and_then_falls_silent_is_called_mute(ago_s, code):
    bench = enabled()
    servo = bench[PAN]
    servo.refused_position, servo.silent_s, servo.heard_after_s = 3000, 0.1, bench.state.now_s - ago_s
    assert health.trouble(bench.context()).code == code


@pytest.mark.parametrize(
    ("refused", "speeds", "by", "believed"),
    [
        # A reading that follows on from the false one must be where the joint really is, to the jitter.
        (AT + 40, (0, 0), 30, True),
        (AT + 40, (0, 0), 31, False),
        (AT + 200, (0, 0), 101, False),
        (AT + 200, (0, 0), 100, True),  # as near the one as the other
        (AT + 40, (1280, 3840), 110, True),  # it has turned 80 ticks, and the false reading by 60
        (AT + 40, (1280, 3840), 111, False),
        (AT + 160, (1280, 3840), 150, True),
        (AT + 160, (1280, 3840), 151, False),
        # Any other may be as far as the servo could have turned.
        (AT - 900, (0, 0), REACH, True),
        (AT - 900, (0, 0), REACH + 1, False),
        (AT + 900, (-1280, -3840), -160 - REACH, True),
        (AT + 900, (-1280, -3840), -161 - REACH, False),
    ],
)
def test_a_false_position_cannot_creep_into_belief(refused, speeds, by, believed):
    bench = enabled()
    servo = bench[PAN]
    servo.refused_position, servo.silent_s, servo.speed = refused, DT, speeds[0]
    assert believes(bench, PAN, AT + by, speed=speeds[1]) == believed


@pytest.mark.parametrize(("refused", "believed"), [(-1, True), (0, False), (4095, False), (4096, True)])
def test_nothing_follows_on_from_a_position_off_the_encoder(refused, believed):
    bench = enabled()
    bench[WHEEL].position, bench[WHEEL].refused_position = 100, refused
    assert believes(bench, WHEEL, 10) == believed


@pytest.mark.parametrize(("silent_s", "believed"), [(math.nextafter(0.5, 0), False), (0.5, True)])
def test_once_halted_a_jump_that_lasts_half_a_second_is_taken_but_not_held_to(silent_s, believed):
    bench = disabled()
    servo = bench[PAN]
    servo.silent_s, servo.hold_sag = silent_s, 4
    assert believes(bench, PAN, 3000) == believed
    assert servo.hold_sag == (None if believed else 4)
    assert bench.state.pose.known


def test_a_wheel_that_is_found_elsewhere_loses_the_pose():
    bench = disabled()
    bench[WHEEL].silent_s = 0.5
    assert believes(bench, WHEEL, 3000)
    assert (bench.state.pose.known, bench.state.pose.x) == (False, 2.0)


def test_a_wheel_whose_reading_shifts_as_it_is_set_up_keeps_the_pose():
    bench = disabled()
    bench.state.enabling = Enabling(1, bench.epoch)
    assert believes(bench, WHEEL, 3000)
    assert bench.state.pose.known


def test_the_first_reading_of_a_wheel_is_no_jump_even_just_after_boot():
    bench = Bench()
    bench.state.read_at_s = 0.0
    assert believes(bench, WHEEL, AT)
    assert bench.state.pose.known


def test_a_joint_that_is_not_set_up_is_believed_wherever_it_is():
    bench = Bench()
    read(bench, 2)
    assert believes(bench, PAN, 3000)


@pytest.mark.parametrize(("dv", "sound"), [(89, False), (90, True), (130, True), (131, False)])
def test_a_supply_out_of_range_is_not_used_and_the_servo_gets_no_goal(dv, sound):
    bench = enabled()
    bench.has_long_read(PAN, voltage_dv=dv - 3)
    assert (read(bench) is None) == sound
    assert (bench[PAN].live, bench[PAN].voltage_v) == (sound, dv / 10 if sound else 12.0)


LOW_SUPPLY = Cause(
    "servo.voltage",
    f"{PAN_LABEL} has a supply of 8.9 V; this 12 V servo is limited to 9.0 to 13.0 V. "
    "Charge the battery or use the right supply.",
)
HIGH_SUPPLY = Cause(
    "servo.voltage",
    f"{PAN_LABEL} has a supply of 13.1 V; this 12 V servo is limited to 9.0 to 13.0 V. "
    "Switch it off now, as this can destroy it, and use the right supply.",
)


def hot(temperature_c):
    return Cause(
        "servo.hot",
        f"{PAN_LABEL} is at {temperature_c} C, and the limit is 65 C, at which it is eased down and "
        "released. Let it cool to 60 C.",
    )


def faulted(names):
    return Cause(
        "servo.faulted",
        f"{PAN_LABEL} answers, but reports a fault: {names}. "
        "Remove the cause; if the fault stays, switch the servos off and on.",
    )


@pytest.mark.parametrize(
    ("ailment", "readings", "cause"),
    [
        ({"voltage_dv": 86}, 8, LOW_SUPPLY),
        ({"voltage_dv": 86, "status": 1, "torque": 0}, 8, LOW_SUPPLY),
        ({"voltage_dv": 128}, 16, HIGH_SUPPLY),
        ({"temperature_c": 65}, 8, hot(65)),
        ({"temperature_c": 71, "status": 4, "torque": 0}, 8, hot(71)),
        ({"status": 3}, 8, faulted("voltage, encoder")),
        ({"status": 8, "torque": 0}, 1, faulted("current")),
        ({"status": 32}, 1, faulted("overload")),
    ],
)
def test_what_lasts_stops_the_robot_at_a_stated_reading_and_is_named(ailment, readings, cause):
    bench = enabled()
    bench.reads(PAN, **ailment)
    bench.run(readings - 1)
    assert bench.state.latch.state == "enabled"
    bench.step()
    assert bench.state.latch.cause == cause


@pytest.mark.parametrize(
    "false", [{"temperature_c": 150}, {"voltage_dv": 178}, {"voltage_dv": 60, "status": 1}, {"status": 6}]
)
@pytest.mark.parametrize("begin", [enabled, stopped, Bench])
def test_false_readings_change_nothing_that_is_written_or_answered(begin, false):
    def story(noisy):
        bench, told = begin(), []
        for tick in range(50):
            for name in bench.seen:
                bench.reads(name, temperature_c=25, voltage_dv=117, status=0)
                if noisy and tick % 8 < 3:
                    bench.reads(name, **false)
            told.append(bench.step(*[m.Enable(1, bench.epoch)] * (tick == 1), audited=bench.seen))
        return told, bench.state.latch.state

    quiet = story(noisy=False)
    assert story(noisy=True) == quiet
    assert quiet[1] == ("stopped" if begin is stopped else "enabled")


@pytest.mark.parametrize(
    ("stated", "limit", "volts", "advice"),
    [
        (
            None,
            140,
            7.4,
            ' That variant is only a guess. If its label says 7.4 V, put `servo_variant = "7.4V"`',
        ),
        (
            None,
            80,
            12.0,
            ' That variant is only a guess. If its label says 12 V, put `servo_variant = "12V"`',
        ),
        (
            "12V",
            80,
            12.0,
            " Its own voltage limit (register 14) is 8.0 V, so it may not be a 12 V servo. "
            "Read its label, and correct `servo_variant`",
        ),
        ("7.4V", 140, 12.0, ""),
        (None, 140, 15.0, ""),
    ],
)
def test_a_supply_that_does_not_suit_the_variant_is_refused_with_what_may_be_mistaken(
    stated, limit, volts, advice
):
    bench = Bench(variants={PAN: stated} if stated else {})
    bench.overwrite(PAN, registers.MAX_VOLTAGE, limit)
    bench.reads(PAN, voltage_dv=round(volts * 10) - 3)
    [result] = bench.ask(m.Enable(1, bench.epoch)) + bench.run(9, audited=bench.seen)
    assert (result.outcome, result.code) == ("denied", "servo.voltage")
    assert result.detail.removesuffix(" in the config.").endswith(f"the right supply.{advice}")


def test_a_wheel_whose_ramp_is_capped_denies_driving_and_names_the_cap():
    bench = enabled()
    bench.reads(WHEEL, acceleration=249)
    bench[WHEEL].acceleration = 249
    [result] = bench.ask(bench.start(m.DriveVelocity(0.1, 0.0, 0.0)))
    assert (result.outcome, result.code, bench.state.latch.state) == ("denied", "wheel.weak_brake", "enabled")
    assert result.detail.startswith("base_left_wheel (id 9 on the right bus) cannot brake as planned")
    assert "(register 85) at 249" in result.detail


@pytest.mark.parametrize("glitch", [{"voltage_dv": 89}, {"temperature_c": 65}])
def test_a_glitch_of_heat_or_supply_does_not_hide_a_raised_torque_limit_for_good(glitch):
    bench = enabled()
    bench.reads(PAN, effort=900, **glitch)
    assert read(bench) == drift("torque limit", 48, 900, bench[PAN].effort)


@pytest.mark.parametrize("torque", [0, 2])
def test_torque_that_was_switched_off_is_a_fault_unless_the_joint_is_being_taught(torque):
    bench = enabled()
    bench.reads(PAN, torque=torque)
    assert read(bench) == drift("torque", 40, torque, 1)
    bench[PAN].loose = True
    assert (read(bench), bench[PAN].live) == (None, False)


def test_a_changed_ramp_is_a_fault():
    bench = enabled()
    bench.reads(PAN, acceleration=5)
    assert read(bench) == drift("acceleration", 41, 5, 250)


def test_a_torque_limit_may_be_the_last_read_or_the_last_written_but_no_older_one():
    bench = enabled()
    bench[PAN].recent_efforts, bench[PAN].effort = (300, 250), 250
    bench.reads(PAN, effort=250)
    assert read(bench, 2) is None
    bench.reads(PAN, effort=300)
    assert read(bench) == drift("torque limit", 48, 300, 250)


@pytest.mark.parametrize(
    ("fields", "otherwise"),
    [
        ({"torque": 0, "effort": 1000}, ""),
        (
            {"acceleration": 0},
            ", or another program changed its mode (register 33) or acceleration (register 41)",
        ),
    ],
)
def test_a_servo_that_restarts_is_no_longer_set_up(fields, otherwise):
    bench = enabled()
    bench.reads(PAN, **fields)
    assert read(bench) == Cause(
        "servo.restarted",
        f"{PAN_LABEL} restarted, most likely from a dip in its supply{otherwise}. "
        "Check the power supply and its cables, then reset.",
    )
    servo = bench[PAN]
    assert (servo.profiled, servo.settings, servo.live, servo.release_s) == (None, None, False, None)


@pytest.mark.parametrize(("torque", "release_s"), [(1, 0.0), (0, None)])
def test_a_wheel_that_restarts_and_takes_torque_is_released_at_once(torque, release_s):
    bench = enabled()
    bench.reads(WHEEL, acceleration=0, torque=torque)
    assert read(bench).code == "servo.restarted"
    assert bench[WHEEL].release_s == release_s


def test_settings_tell_the_variant_the_supply_and_the_power_up_effort():
    bench = Bench()
    bench.overwrite(PAN, registers.MAX_VOLTAGE, 80, 50, 0x20, 0x03)
    bench[PAN].audit_retries = 2
    assert read(bench, audited=[PAN]) is None
    servo = bench[PAN]
    assert (servo.variant, servo.supply_v, servo.power_up_effort) == (SEVEN_VOLT, approx((5.0, 8.0)), 800)
    assert (servo.settings, servo.audit_retries, bench[LIFT].settings) == (bench.settings[PAN], 0, None)


def test_enabling_waits_only_for_the_settings_that_have_not_come():
    bench = disabled()
    bench.state.enabling = Enabling(1, bench.epoch, unaudited=[PAN, LIFT])
    assert read(bench, audited=[PAN, WHEEL]) is None
    assert bench.state.enabling.unaudited == [LIFT]


@pytest.mark.parametrize(
    ("name", "address", "value", "fault"),
    [
        (PAN, 0, 4, ("setting", 0, 4, 0)),
        (PAN, 8, 1, ("setting", 8, 1, 0)),
        (PAN, 9, 0, ("min position", 9, 768, 900)),
        (PAN, 12, 15, ("max position", 11, 3968, 3200)),
        (PAN, 13, 99, ("max temperature", 13, 99, 70)),
        (PAN, 14, 160, ("max voltage", 14, 160, 140)),
        (PAN, 32, 1, ("homing offset", 31, 256, 0)),
        (PAN, 37, 9, ("setting", 37, 9, 0)),
        (WHEEL, 37, 9, ("wheel P gain", 37, 9, 10, "base_left_wheel (id 9 on the right bus)")),
    ],
)
def test_a_setting_that_another_program_changed_is_named(name, address, value, fault):
    bench = enabled()
    bench.overwrite(name, address, value)
    assert read(bench, audited=[name, HEAD]) == drift(*fault)


@pytest.mark.parametrize(("offset", "position"), [((0xF4, 0x01), AT - 500), ((0xFF, 0x0F), 1)])
def test_a_new_offset_explains_a_jump_so_that_the_joint_can_be_held_where_it_is(offset, position):
    bench = enabled()
    bench.overwrite(PAN, registers.OFFSET, *offset)
    bench.reads(PAN, position=position)
    assert read(bench, audited=[PAN]).code == "servo.drift"
    assert (bench[PAN].position, bench[PAN].refused_position) == (position, None)


def test_a_small_new_offset_that_was_believed_is_not_counted_twice():
    bench = enabled()
    bench.overwrite(PAN, registers.OFFSET, 20)
    bench.reads(PAN, position=AT - 20)
    read(bench, audited=[PAN])
    assert bench[PAN].position == AT - 20


def test_no_other_setting_explains_a_jump():
    bench = enabled()
    bench.overwrite(PAN, 21, 16)
    bench.reads(PAN, position=3000)
    read(bench, audited=[PAN])
    assert (bench[PAN].position, bench[PAN].refused_position) == (AT, 3000)


@pytest.mark.parametrize(("temperature_c", "cause"), [(60, None), (61, hot(61))])
def test_a_servo_must_cool_by_five_degrees_before_a_reset(temperature_c, cause):
    bench = enabled()
    bench.has_long_read(PAN, temperature_c=temperature_c)
    assert read(bench) is None
    assert health.trouble(bench.context()) == cause


@pytest.mark.parametrize(("silent_s", "trouble"), [(0.0499, False), (0.05, True)])
def test_a_servo_that_has_not_answered_yet_is_trouble_after_50_ms(silent_s, trouble):
    bench = Bench()
    bench[PAN].silent_s = silent_s
    assert bool(health.trouble(bench.context())) == trouble


def test_an_unplugged_adapter_is_named_before_the_servos_that_it_silenced():
    bench = enabled()
    bench.state.lost_buses, bench[WHEEL].silent_s = ("right",), 1.0
    assert health.trouble(bench.context()) == Cause(
        "bus.lost",
        "The adapter of the right bus (/dev/right) is gone, so its servos can be neither stopped nor read. "
        "Cut their power if they move. Plug it in again, then reset.",
    )
