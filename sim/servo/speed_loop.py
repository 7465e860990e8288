"""Wheel mode's loop, as github.com/0o8o0-blip/sts3215-firmware has it. It has no feed-forward."""

from sim.servo import registers as reg

SAMPLE_S = 1 / reg.SPEED_STEP
LOOP_HZ = 1000


class SpeedLoop:
    """Speeds are in steps: whole ticks for each 20 ms. Output is in thousandths of full duty."""

    def __init__(self, table: bytearray) -> None:
        self._table = table
        self.reset(0.0)

    def reset(self, position: float) -> None:
        self._sampled_at, self._age_s, self._steps = round(position), 0.0, 0
        self._integral = 0.0

    def demand(self, dt_s: float, position: float, ticks_per_s: float, cap: float) -> float:
        """The duty to ask for over the next `dt_s`, to turn at `ticks_per_s`."""
        table = self._table
        if self._age_s > SAMPLE_S - 1e-9:
            # The plant's steps need not end on a sample, so what was turned is shared out by time.
            self._steps = round((round(position) - self._sampled_at) * SAMPLE_S / self._age_s)
            self._sampled_at += self._steps
            self._age_s -= SAMPLE_S
        self._age_s += dt_s
        error = int(ticks_per_s / reg.SPEED_STEP) - self._steps
        self._integral += error * dt_s * LOOP_HZ * table[reg.WHEEL_I] / 1000
        output = error * table[reg.WHEEL_P] / 10 + int(self._integral)
        if output:
            output += table[reg.START_FORCE] if output > 0 else -table[reg.START_FORCE]
        most = 1000 * cap
        if table[reg.WHEEL_I] and abs(output) > most:  # the integral gives up what the cap cuts off
            excess = output - most if output > 0 else output + most
            self._integral -= excess * (1 - (1 - table[reg.WHEEL_I] / 1000) ** (dt_s * LOOP_HZ))
        return output / 1000
