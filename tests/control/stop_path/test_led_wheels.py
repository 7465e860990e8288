"""What control makes of the filter's word on led wheels."""

from tests.control.stop_path.bench import WHEEL, enabled


def test_a_wheel_may_be_limp_only_while_the_filter_resets_its_turns():
    bench = enabled()
    bench.reads(WHEEL, torque=0)
    bench.state.resetting = (WHEEL,)
    bench.step()
    assert bench.state.latch.state == "enabled"
    bench.step()
    assert bench.state.latch.cause.code == "servo.drift"


def test_a_wheel_that_is_astray_stops_the_robot():
    bench = enabled()
    bench.state.astray = (WHEEL,)
    bench.step()
    cause = bench.state.latch.cause
    assert cause.code == "wheel.astray" and WHEEL in cause.detail and "robotd commission" in cause.detail
