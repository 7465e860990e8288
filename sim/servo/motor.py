"""The motor inside a servo, and the shaft through which it meets a plant."""

import math
from dataclasses import dataclass

NM_PER_KG_CM = 0.0980665
RAD_S_PER_RPM = math.tau / 60

# From the SO-101 maker's MuJoCo model of this servo.
ROTOR_INERTIA_KG_M2 = 0.028
GEAR_FRICTION_NM = 0.052
# Guess: what is left of the damping when the bridge is open and there is no back-EMF braking.
COASTING_NM_S_PER_RAD = 0.15

# Guesses, chosen so that a stall at 25% duty settles at 50 C and one at 40% passes 70 C in 12.5 minutes.
AMBIENT_C = 25.0
RISE_AT_STALL_C = 400.0
THERMAL_TIME_S = 620.0


@dataclass(frozen=True)
class Motor:
    """Figures at the rated supply. Torque, speed and current all scale with the actual one."""

    rated_volts: float
    stall_nm: float
    stall_amps: float
    free_rad_s: float
    max_voltage_register: int


MOTORS = {
    "12V": Motor(12.0, 30 * NM_PER_KG_CM, 2.7, 45 * RAD_S_PER_RPM, 140),
    # Current and speed are published at 6 V. The 8 V limit is a guess; owners report only that 12 V trips it.
    "7.4V": Motor(7.4, 19.5 * NM_PER_KG_CM, 2.0 * 7.4 / 6, 42 * RAD_S_PER_RPM * 7.4 / 6, 80),
}


@dataclass(slots=True)
class Shaft:
    """The plant moves the shaft; the servo says how it is driven.

    torque = clip(push_nm - stiffness * angle_rad, +-cap) - damping * speed_rad_s. The plant integrates that,
    so the stiff part of the position loop needs no Python between physics steps.
    """

    angle_rad: float = 0.0
    speed_rad_s: float = 0.0
    push_nm: float = 0.0
    stiffness_cap_damping: tuple[float, float, float] = (0.0, 0.0, COASTING_NM_S_PER_RAD)
