"""What is wrong with a servo's readings of heat, supply and status. Each is one unfiltered sample.

The firmware wants 51 samples in a row before it flags heat or a high supply, so a false high neither
sets a bit nor unloads the motor. It flags a low supply, and a failed read of the encoder, at once.
"""

import random

from sim.servo import registers as reg

# Two owners: about 1% of readings, while driven or holding.
FALSE_HEAT_SHARE, FALSE_HEAT_C = 0.01, (41, 150)
# chrisking1981/so101-bam-pendulum: a steady 7.4 V reads 7.1 at rest, and 6.7 to 17.8 in motion.
READS_LOW_V, RIPPLE_V, FALSE_SUPPLY_MOST = 0.3, 0.4, 17.8 / 7.1
# Guesses, meant to be worse than a real servo: nobody has published how often these happen.
FALSE_SUPPLY_SHARE, FAILED_ENCODER_SHARE = 0.05, 0.001


def supply_reading(volts: float) -> int:
    """At rest, in 0.1 V."""
    return round((volts - READS_LOW_V) * 10) if volts > READS_LOW_V else 0


class Sensors:
    def __init__(self, seed: str) -> None:
        self._draw = random.Random(seed).random

    def spoil(self, table: bytearray, moving: bool) -> int:
        """Add the noise of a powered bridge to these readings. Returns the passing status bits."""
        draw, bits = self._draw, 0
        if (luck := draw()) < FALSE_HEAT_SHARE:
            low, high = FALSE_HEAT_C
            table[reg.TEMPERATURE] = max(table[reg.TEMPERATURE], round(low + (high - low) * draw()))
        elif luck > 1 - FAILED_ENCODER_SHARE:
            bits = reg.FAULT_ENCODER
        if moving:
            if draw() < FALSE_SUPPLY_SHARE:
                reading = table[reg.VOLTAGE] * (1 + (FALSE_SUPPLY_MOST - 1) * draw())
            else:
                reading = table[reg.VOLTAGE] + 10 * RIPPLE_V * (draw() - draw())
            table[reg.VOLTAGE] = 255 if reading > 255 else round(reading) if reading > 0 else 0
            if table[reg.VOLTAGE] < table[reg.MIN_VOLTAGE]:
                bits |= reg.FAULT_VOLTAGE
        table[reg.STATUS] |= bits
        return bits
