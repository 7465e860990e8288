"""The motors inside the servos, and how they heat."""

import math
from dataclasses import dataclass, replace

NM_PER_KG_CM = 0.0980665
RAD_S_PER_RPM = math.tau / 60

# Fitted to the 12 V servos that hold weights for 30 minutes in github.com/Minko82/xlerobot-pro-data.
AMBIENT_C = 24.0
IDLE_RISE_C = 13.0
RISE_C_PER_W = 21.0
THERMAL_TIME_S = 800.0


@dataclass(frozen=True)
class Motor:
    """Figures at the rated supply. Torque, speed and current all scale with the actual one."""

    rated_volts: float
    stall_nm: float
    stall_amps: float
    free_rad_s: float
    max_voltage_register: int
    dry_nm: float  # the gears' friction without a load
    model: int = 777

    def geared(self, turns: float) -> "Motor":
        """As felt by a joint for each turn of which it turns this often."""
        return replace(
            self,
            stall_nm=self.stall_nm * turns,
            free_rad_s=self.free_rad_s / turns,
            dry_nm=self.dry_nm * turns,
        )


MOTORS = {
    # Dry friction is fitted to the SO-101 runs. A fit in github.com/Rhoban/bam has 0.196, and 0.052 at 7.4 V.
    "12V": Motor(12.0, 30 * NM_PER_KG_CM, 2.7, 45 * RAD_S_PER_RPM, 140, 0.15),
    # Current and speed are published at 6 V. The 8 V limit is a guess; owners report only that 12 V trips it.
    "7.4V": Motor(7.4, 19.5 * NM_PER_KG_CM, 2.0 * 7.4 / 6, 42 * RAD_S_PER_RPM * 7.4 / 6, 80, 0.052),
    # Feetech's datasheet. Its voltage limit and its friction are guessed from the 12 V STS3215's.
    "STS3250": Motor(12.0, 50 * NM_PER_KG_CM, 4.2, 75 * RAD_S_PER_RPM, 140, 0.25, model=2825),
}
