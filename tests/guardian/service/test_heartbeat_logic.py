"""When the heartbeat is given and withheld, on an injected line and clock."""

import pytest

from robotd.common import processes
from robotd.guardian.hardware import CUT_S, Hardware

WHEELS = ("left", "right")


class Bench:
    """Both the button and the pin."""

    def __init__(self):
        self.now_s, self.toggles, self.open, self.gone = 0.0, [], False, False
        self.hardware = Hardware(self, self)

    def pressed(self):
        return self.open

    def toggle(self):
        if self.gone:
            raise OSError(19, "No such device")
        self.toggles.append(self.now_s)

    def run(self, seconds, stopping=True, driven=(), resting=(), speeds=()):
        """The number of toggles."""
        before = len(self.toggles)
        for _ in range(round(seconds * 100)):
            self.hardware.note_wheels(self.now_s, stopping, driven, resting)
            self.hardware.note_speeds(dict(zip(WHEELS, speeds, strict=False)))
            self.hardware.attend(self.now_s)
            self.now_s += 0.01
        return len(self.toggles) - before


@pytest.fixture
def bench():
    bench = Bench()
    assert bench.run(1, stopping=False, driven=WHEELS, speeds=(-2400, 2400)) >= 16
    return bench


def test_a_stop_that_is_confirmed_in_time_keeps_the_power_on(bench):
    bench.run(0.28)
    bench.run(10, resting=WHEELS)
    assert max(b - a for a, b in zip(bench.toggles, bench.toggles[1:], strict=False)) < 0.07
    assert bench.hardware.at_rest


def test_one_unconfirmed_wheel_cuts_the_power_at_300_ms_and_the_cut_ends_by_itself(bench):
    stopped_s = bench.now_s
    bench.run(CUT_S, resting=WHEELS[:1])
    assert 0.24 <= bench.toggles[-1] - stopped_s <= 0.3
    assert not bench.hardware.at_rest
    assert bench.run(1) >= 10


@pytest.mark.parametrize(
    ("speeds", "cut_s"), [((-1200, 1200), 0.8), ((0, 1250), 0.3), ((-2400, 2400), 0.3), ((100,), 0.3)]
)
def test_only_wheels_that_are_all_heard_to_slow_have_longer_to_come_to_rest(bench, speeds, cut_s):
    stopped_s = bench.now_s
    bench.run(2, speeds=speeds)
    assert cut_s - 0.06 <= bench.toggles[-1] - stopped_s <= cut_s


def test_one_stops_braking_does_not_count_for_the_next(bench):
    bench.run(0.5, speeds=(0, 0))
    bench.run(0.1, stopping=False, driven=WHEELS, speeds=(500, 500))
    bench.run(0.31, speeds=(500, 500))
    assert bench.hardware.withheld


def test_a_wheel_that_is_heard_to_run_on_keeps_the_power_off(bench):
    bench.run(0.31, driven=WHEELS)
    assert bench.run(4 * CUT_S, driven=WHEELS) == 0
    assert bench.run(0.1, resting=WHEELS) >= 1


def test_wheels_at_rest_may_fall_silent_or_be_pushed_without_a_cut(bench):
    bench.run(0.1, stopping=False, resting=WHEELS)
    assert bench.run(2) >= 32


def test_unpowered_servos_at_start_get_their_power():
    assert Bench().run(2) >= 32


def test_a_press_is_one_stop_and_is_held_until_release(bench):
    bench.open = True
    assert [bench.hardware.attend(2), bench.hardware.attend(3)] == [processes.PRESSED, None]
    assert bench.hardware.held == processes.PRESSED
    bench.open = False
    assert (bench.hardware.attend(4), bench.hardware.held) == (None, processes.CLEAR)


def test_a_lost_heartbeat_line_is_a_stop_for_good(bench):
    bench.gone = True
    assert bench.hardware.attend(2) == processes.GPIO_LOST
    bench.gone = False
    assert (bench.hardware.attend(3), bench.hardware.held) == (None, processes.GPIO_LOST)
