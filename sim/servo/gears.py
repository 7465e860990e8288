"""The rotor and gears inside a servo, which turn its output shaft through some play.

The encoder is on the output, so the loop and the host both see the play. "Fitted" figures come from
four of the SO-101 runs in github.com/isaac-sim2real/sage; `make replay-logs` checks them.
"""

import math

from sim.servo.motor import Motor

# github.com/roboninecom/Backlash-Compensation-in-STS3215-Servo-Actuators: 0.62°, and 1.30° under ±0.29 Nm.
HALF_PLAY_RAD = math.radians(0.62) / 2
STIFFNESS_NM_PER_RAD = 48.0
MESH_NM_S_PER_RAD = 0.2  # fitted
ROTOR_INERTIA_KG_M2 = 0.022  # fitted
# The output's own inertia. Much less, and a 5 ms step cannot follow the spring above.
OUTPUT_INERTIA_KG_M2 = 0.003
# The share of the load that friction adds. Full duty lifts 2.94 Nm, and holds 1.42 / 0.58 times as much:
# the 7.2 Nm of the hanging weights in github.com/Minko82/xlerobot-pro-data.
LOAD_FRICTION = 0.42
BACK_EMF_AT_FREE_SPEED = 0.714  # of the supply; fitted. Drag that grows with speed squared takes the rest
COASTING_NM_S_PER_RAD = 0.15  # guess: what is left of the damping when the bridge is open


class Shaft:
    """The servo turns the rotor, and the plant moves the output under `torque_nm`. Units are the output's."""

    __slots__ = (
        "_drag", "_dry_nm", "angle_rad", "back_emf_nm_s_per_rad", "full_nm", "inertia_kg_m2", "rotor_rad",
        "rotor_rad_s", "speed_rad_s", "torque_nm",
    )  # fmt: skip

    def __init__(self, motor: Motor, friction: float, angle_rad: float) -> None:
        self.angle_rad = self.rotor_rad = angle_rad
        self.speed_rad_s = self.rotor_rad_s = self.torque_nm = 0.0
        self.inertia_kg_m2 = ROTOR_INERTIA_KG_M2
        self.full_nm = motor.stall_nm * (1 + LOAD_FRICTION)  # the motor's, before friction
        self.back_emf_nm_s_per_rad = self.full_nm * BACK_EMF_AT_FREE_SPEED / motor.free_rad_s
        self._dry_nm = motor.dry_nm * friction
        self._drag = (self.full_nm * (1 - BACK_EMF_AT_FREE_SPEED) - motor.dry_nm) / motor.free_rad_s**2

    def place(self, angle_rad: float) -> None:
        """Move the output at once, and the gears with it."""
        self.rotor_rad += angle_rad - self.angle_rad
        self.angle_rad = angle_rad

    def turn(self, dt_s: float, motor_nm: float, damping_nm_s_per_rad: float) -> None:
        speed, twist = self.rotor_rad_s, self.rotor_rad - self.angle_rad
        load = 0.0
        if twist > HALF_PLAY_RAD or twist < -HALF_PLAY_RAD:
            twist += -HALF_PLAY_RAD if twist > 0 else HALF_PLAY_RAD
            load = STIFFNESS_NM_PER_RAD * twist + MESH_NM_S_PER_RAD * (speed - self.speed_rad_s)
            if load * twist < 0:  # teeth cannot pull
                load = 0.0
        self.torque_nm = load
        gain = dt_s / self.inertia_kg_m2
        free = speed + (motor_nm - load) * gain
        lost = (self._dry_nm + LOAD_FRICTION * abs(load)) * gain
        if -lost <= free <= lost:
            self.rotor_rad_s = 0.0
            return
        slowing = 1 + (damping_nm_s_per_rad + self._drag * abs(speed)) * gain
        self.rotor_rad_s = speed = (free - lost if free > 0 else free + lost) / slowing
        self.rotor_rad += speed * dt_s
