"""The servo's inner loops: target ramp, position and speed control, heating and protections."""

import math

from sim.servo import registers as reg
from sim.servo.motor import (
    AMBIENT_C,
    COASTING_NM_S_PER_RAD,
    RISE_AT_STALL_C,
    THERMAL_TIME_S,
    Motor,
    Shaft,
)
from sim.servo.speed_loop import SpeedLoop

# Duty per tick of error and unit of P. At P = 32 that is 5.2 per radian, as published identification finds.
DUTY_PER_TICK_PER_P = 0.00025
OVERLOAD_TRAVEL_TICKS = 50
HEAT_HYSTERESIS_C = 6
_COASTING = (0.0, 0.0, COASTING_NM_S_PER_RAD)


class Drive:
    """Works in ticks of the shifted, turn-counting frame: position = zero_ticks + angle * ticks_per_rad."""

    def __init__(
        self, table: bytearray, shaft: Shaft, motor: Motor, ticks_per_rad: float, heating: float
    ) -> None:
        self.shaft = shaft
        self.motor = motor
        self.ticks_per_rad = ticks_per_rad
        self.direction = 1  # -1 if mirrored, when `ticks_per_rad` is negative too
        self.gain_scale = 1.0
        self.zero_ticks = 0.0
        self.volts = motor.rated_volts
        self.temperature_c = AMBIENT_C
        self._table = table
        self._speed_loop = SpeedLoop(table)
        self._rise_c = RISE_AT_STALL_C * heating
        self.reset()

    def reset(self) -> None:
        """Forget all that a power cut forgets."""
        self.faults = 0
        self.goal = self.target = self.position
        self.goal_speed = 0
        self.duty = self.stall_share = 0.0
        self.zero_is_unlimited = bool(self._table[reg.PHASE] & reg.PHASE_ZERO_IS_UNLIMITED)
        self._ramp_speed = 0.0
        self._speed_loop.reset(self.position)
        self._overcurrent_s = self._overload_s = self._overload_from = 0.0
        self.configure()

    @property
    def position(self) -> float:
        return self.zero_ticks + self.shaft.angle_rad * self.ticks_per_rad

    def configure(self) -> None:
        """Work out what follows from the registers and the supply, so that `advance` need not."""
        table, motor = self._table, self.motor
        self._supply = supply = self.volts / motor.rated_volts
        self._stall_nm = motor.stall_nm * supply
        self._free_rad_s = max(motor.free_rad_s * supply, 1e-6)
        self._back_emf = motor.stall_nm / motor.free_rad_s
        self._duty_per_tick = table[reg.P_GAIN] * DUTY_PER_TICK_PER_P * self.gain_scale
        self._overload_duty = table[reg.OVERLOAD_THRESHOLD] / 100
        trip_amps = (table[reg.TRIP_CURRENT] | table[reg.TRIP_CURRENT + 1] << 8) * reg.AMPS_PER_COUNT
        self._trip_share = trip_amps / motor.stall_amps
        self.faults &= ~reg.FAULT_VOLTAGE
        if not table[reg.MIN_VOLTAGE] <= round(self.volts * 10) <= table[reg.MAX_VOLTAGE]:
            self.faults |= reg.FAULT_VOLTAGE

    def let_go(self) -> None:
        """Switch the torque off, and start the loops afresh from where the shaft is."""
        self._table[reg.TORQUE] = reg.TORQUE_OFF
        self.goal = self.target = self.position
        self._open_bridge(braking=False)

    def advance(self, dt_s: float, forced_faults: int) -> None:
        table, shaft = self._table, self.shaft
        position = self.zero_ticks + shaft.angle_rad * self.ticks_per_rad
        unloading = (self.faults | forced_faults) & table[reg.UNLOADING_FAULTS]
        if table[reg.TORQUE] != reg.TORQUE_ON:
            self.goal = self.target = position
            self.faults &= ~reg.FAULT_OVERLOAD
            self._open_bridge(braking=table[reg.TORQUE] == reg.TORQUE_DAMP)
        elif unloading & ~reg.FAULT_OVERLOAD:
            self._open_bridge(braking=False)
        else:
            self._drive(dt_s, position, overloaded=bool(unloading))

        rise_c = self._rise_c * self.stall_share * self.stall_share
        self.temperature_c += (AMBIENT_C + rise_c - self.temperature_c) * dt_s / THERMAL_TIME_S
        if self.temperature_c >= table[reg.MAX_TEMPERATURE] + 1:
            self.faults |= reg.FAULT_HEAT
        elif self.faults and self.temperature_c < table[reg.MAX_TEMPERATURE] - HEAT_HYSTERESIS_C + 1:
            self.faults &= ~reg.FAULT_HEAT

    def _open_bridge(self, braking: bool) -> None:
        self.duty = self.stall_share = self.shaft.push_nm = 0.0
        self._ramp_speed = self._overcurrent_s = self._overload_s = 0.0
        if self._table[reg.MODE] == reg.WHEEL_MODE:
            self._speed_loop.reset(self.position)
        self.shaft.stiffness_cap_damping = (0.0, 0.0, self._back_emf) if braking else _COASTING

    def _drive(self, dt_s: float, position: float, overloaded: bool) -> None:
        table, shaft = self._table, self.shaft
        limit = (table[reg.TORQUE_LIMIT] | table[reg.TORQUE_LIMIT + 1] << 8) / 1000
        if limit > 1.0:
            limit = 1.0
        cap = min(limit, table[reg.OVERLOAD_OUTPUT] / 100) if overloaded else limit
        asked, most = table[reg.ACCELERATION], table[reg.ACCELERATION_CAP] or 254
        acceleration = 100.0 * (asked if 0 < asked < most else most)
        speed_share = self.direction * shaft.speed_rad_s / self._free_rad_s
        mode = table[reg.MODE]
        if mode in (reg.WHEEL_MODE, reg.PWM_MODE):
            self.goal = self.target = position
            if mode == reg.WHEEL_MODE:
                self._ramp_speed = _approach(self._ramp_speed, self.goal_speed, acceleration * dt_s)
                demand = self._speed_loop.demand(dt_s, position, self._ramp_speed, cap)
            else:
                demand = reg.decode(reg.PWM, table[reg.PWM : reg.PWM + 2]) / 1000
            stiffness = 0.0
        else:
            if self.target != self.goal or self._ramp_speed:
                self._ramp_target(dt_s, acceleration)
            demand = self._duty_per_tick * (self.target - position)
            stiffness = self._duty_per_tick * abs(self.ticks_per_rad) * self._stall_nm
        shaft.push_nm = self.direction * demand * self._stall_nm + stiffness * shaft.angle_rad
        shaft.stiffness_cap_damping = (stiffness, cap * self._stall_nm, self._back_emf)
        self.duty = duty = cap if demand > cap else -cap if demand < -cap else demand
        self.stall_share = share = (duty - speed_share) * self._supply

        if abs(share) > self._trip_share:
            self._count_overcurrent(dt_s)
        else:
            self._overcurrent_s = 0.0
        if abs(duty) > self._overload_duty:
            self._count_overload(dt_s, position)
        else:
            self._overload_s = 0.0
            if self.faults and abs(demand) < table[reg.OVERLOAD_OUTPUT] / 100:
                self.faults &= ~reg.FAULT_OVERLOAD

    def _ramp_target(self, dt_s: float, acceleration: float) -> None:
        """A lower goal speed is taken at once, but 0 is ramped to. A goal too near to brake for is passed."""
        left, step = self.goal - self.target, acceleration * dt_s
        toward = math.copysign(1.0, left)
        speed = self._ramp_speed * toward
        if self.goal_speed:
            top: float = max(abs(self.goal_speed) // reg.SPEED_STEP, 1) * reg.SPEED_STEP
            speed = min(speed, top)
        else:
            top = math.inf if self.zero_is_unlimited else 0.0
        can_brake_from = math.sqrt(step * step / 4 + 2 * acceleration * abs(left)) - step / 2
        speed = _approach(speed, min(top, max(can_brake_from, reg.SPEED_STEP)), step)
        if top and abs(left) <= speed * dt_s and speed <= step + reg.SPEED_STEP:
            self.target, self._ramp_speed = self.goal, 0.0
        else:
            self.target, self._ramp_speed = self.target + toward * speed * dt_s, toward * speed

    def _count_overcurrent(self, dt_s: float) -> None:
        self._overcurrent_s += dt_s
        if self._overcurrent_s >= self._table[reg.OVERCURRENT_TIME] / 100:
            self.faults |= reg.FAULT_CURRENT
            if self._table[reg.UNLOADING_FAULTS] & reg.FAULT_CURRENT:
                self._table[reg.TORQUE] = reg.TORQUE_OFF

    def _count_overload(self, dt_s: float, position: float) -> None:
        if not self._overload_s or abs(position - self._overload_from) > OVERLOAD_TRAVEL_TICKS:
            self._overload_s, self._overload_from = 0.0, position
        self._overload_s += dt_s
        if self._overload_s >= self._table[reg.OVERLOAD_TIME] / 100:
            self.faults |= reg.FAULT_OVERLOAD


def _approach(value: float, wanted: float, step: float) -> float:
    return value + step if wanted > value + step else value - step if wanted < value - step else wanted
