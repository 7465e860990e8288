"""The servo's inner loops: target ramp, position and speed control, heating and protections."""

import math

from sim.servo import registers as reg
from sim.servo.gears import COASTING_NM_S_PER_RAD, Shaft
from sim.servo.motor import AMBIENT_C, IDLE_RISE_C, RISE_C_PER_W, THERMAL_TIME_S, Motor
from sim.servo.speed_loop import SpeedLoop

# The D term counts what the error has changed by in this time, from this many ticks up.
CHANGE_TIME_S, LEAST_CHANGE_TICKS = 0.02, 2
# With register 41 at 0, logs of real joints show no ramp: duty is near 50% only 25 ms after a step.
NO_RAMP_TICKS_S2 = 1e7
OVERLOAD_TRAVEL_TICKS = 50
HEAT_HYSTERESIS_C = 6
_IDLE_C = AMBIENT_C + IDLE_RISE_C
_STILL_TICKS, _STILL_RAD_S = 1e-3, 1e-4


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
        self._still_goal, self._still_faults, self._still_table = 0.0, 0, b""
        self._rise_c = RISE_C_PER_W * motor.rated_volts * motor.stall_amps * heating
        self.reset()

    def reset(self) -> None:
        """Forget all that a power cut forgets."""
        self.faults = 0
        self.goal = self.target = self.position
        self.goal_speed = 0
        self.duty = self.stall_share = 0.0
        self.zero_is_unlimited = bool(self._table[reg.PHASE] & reg.PHASE_ZERO_IS_UNLIMITED)
        self._ramp_speed = self._earlier_error = self._change = 0.0
        self._speed_loop.reset(self.position)
        self._overcurrent_s = self._overload_s = self._overload_from = 0.0
        self.configure()

    @property
    def position(self) -> float:
        return self.zero_ticks + self.shaft.angle_rad * self.ticks_per_rad

    @property
    def amps(self) -> float:
        """What the supply gives, which is the motor's current only while the bridge conducts."""
        return abs(self.duty * self.stall_share) * self.motor.stall_amps

    def configure(self) -> None:
        """Work out what follows from the registers and the supply, so that `advance` need not."""
        table, motor = self._table, self.motor
        self._still_at = math.inf
        self._supply = self.volts / motor.rated_volts
        self._full_nm = self.shaft.full_nm * self._supply
        self._emf_per_rad_s = self.shaft.back_emf_nm_s_per_rad / self.shaft.full_nm
        self._p, self._d = table[reg.P_GAIN] / 4 * self.gain_scale, table[reg.D_GAIN] / 8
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
        self._rest_loops()

    def advance(self, dt_s: float, forced_faults: int) -> None:
        """Most servos stand still most of the time, and then only their heat needs working out."""
        position, faults = (
            self.zero_ticks + self.shaft.angle_rad * self.ticks_per_rad,
            self.faults | forced_faults,
        )
        if not (
            -_STILL_TICKS < position - self._still_at < _STILL_TICKS
            and self.goal == self._still_goal
            and faults == self._still_faults
            and self._table.startswith(self._still_table)
        ):
            self._move(dt_s, position, faults)
        self.warm(dt_s)

    def _move(self, dt_s: float, position: float, faults: int) -> None:
        table, shaft = self._table, self.shaft
        was_still = not shaft.rotor_rad_s and -_STILL_RAD_S < shaft.speed_rad_s < _STILL_RAD_S
        unloading = faults & table[reg.UNLOADING_FAULTS]
        if table[reg.TORQUE] != reg.TORQUE_ON:
            self.goal = self.target = position
            self.faults &= ~reg.FAULT_OVERLOAD
            self._rest_loops()
            braking = table[reg.TORQUE] == reg.TORQUE_DAMP
            shaft.turn(dt_s, 0.0, shaft.back_emf_nm_s_per_rad if braking else COASTING_NM_S_PER_RAD)
        elif unloading & ~reg.FAULT_OVERLOAD:
            self._rest_loops()
            shaft.turn(dt_s, 0.0, COASTING_NM_S_PER_RAD)
        else:
            self._drive(dt_s, position, unloading)
        self._still_at = math.inf
        if was_still and self._is_settled():
            self._still_at, self._still_goal, self._still_faults = position, self.goal, faults
            self._still_table = bytes(table[: reg.POSITION])

    def _is_settled(self) -> bool:
        """Whether another step would change nothing."""
        return not (
            self.shaft.rotor_rad_s
            or self._ramp_speed
            or self.target != self.goal
            or abs(self._change) > _STILL_TICKS
            or self._overcurrent_s
            or self._overload_s
            or (self._table[reg.MODE] == reg.WHEEL_MODE and self._table[reg.TORQUE] == reg.TORQUE_ON)
        )

    def warm(self, dt_s: float) -> None:
        """Let the heat of the present current build up."""
        table, share = self._table, self.stall_share
        settles_c = _IDLE_C + self._rise_c * share * share
        self.temperature_c += (settles_c - self.temperature_c) * dt_s / THERMAL_TIME_S
        if self.temperature_c >= table[reg.MAX_TEMPERATURE] + 1:
            self.faults |= reg.FAULT_HEAT
        elif self.faults and self.temperature_c < table[reg.MAX_TEMPERATURE] - HEAT_HYSTERESIS_C + 1:
            self.faults &= ~reg.FAULT_HEAT

    def _rest_loops(self) -> None:
        self.duty = self.stall_share = self._earlier_error = self._change = 0.0
        self._ramp_speed = self._overcurrent_s = self._overload_s = 0.0
        if self._table[reg.MODE] == reg.WHEEL_MODE:
            self._speed_loop.reset(self.position)

    def _drive(self, dt_s: float, position: float, overloaded: int) -> None:
        table, shaft = self._table, self.shaft
        limit = (table[reg.TORQUE_LIMIT] | table[reg.TORQUE_LIMIT + 1] << 8) / 1000
        if limit > 1.0:
            limit = 1.0
        cap = min(limit, table[reg.OVERLOAD_OUTPUT] / 100) if overloaded else limit
        mode = table[reg.MODE]
        if mode in (reg.WHEEL_MODE, reg.PWM_MODE):
            self.goal = self.target = position
            if mode == reg.WHEEL_MODE:
                self._ramp_speed = _approach(self._ramp_speed, self.goal_speed, self._acceleration() * dt_s)
                demand = self._speed_loop.demand(dt_s, position, self._ramp_speed, cap)
            else:
                demand = reg.decode(reg.PWM, table[reg.PWM : reg.PWM + 2]) / 1000
        else:
            if self.target != self.goal or self._ramp_speed:
                self._ramp_target(dt_s, self._acceleration() if table[reg.ACCELERATION] else NO_RAMP_TICKS_S2)
            demand = self._hold_position(dt_s, round(self.target - position))
        self.duty = duty = cap if demand > cap else -cap if demand < -cap else demand
        shaft.turn(dt_s, self.direction * duty * self._full_nm, shaft.back_emf_nm_s_per_rad)
        emf = self.direction * shaft.rotor_rad_s * self._emf_per_rad_s
        self.stall_share = share = duty * self._supply - emf

        if abs(duty * share) > self._trip_share:
            self._count_overcurrent(dt_s)
        else:
            self._overcurrent_s = 0.0
        if abs(duty) > self._overload_duty:
            self._count_overload(dt_s, position)
        else:
            self._overload_s = 0.0
            if self.faults and abs(demand) < table[reg.OVERLOAD_OUTPUT] / 100:
                self.faults &= ~reg.FAULT_OVERLOAD

    def _hold_position(self, dt_s: float, error: int) -> float:
        """The duty for an error in ticks, as github.com/0o8o0-blip/sts3215-firmware has it."""
        table = self._table
        if error > 0:
            error = error - table[reg.DEAD_BAND_BELOW] if error > table[reg.DEAD_BAND_BELOW] else 0
        else:
            error = error + table[reg.DEAD_BAND_ABOVE] if -error > table[reg.DEAD_BAND_ABOVE] else 0
        output = self._p * error
        self._change = change = error - self._earlier_error
        self._earlier_error += change * dt_s / CHANGE_TIME_S
        if not -LEAST_CHANGE_TICKS < change < LEAST_CHANGE_TICKS:
            output += self._d * change
        if not output:
            return 0.0
        return (output + table[reg.START_FORCE] if output > 0 else output - table[reg.START_FORCE]) / 1000

    def _acceleration(self) -> float:
        asked, most = self._table[reg.ACCELERATION], self._table[reg.ACCELERATION_CAP] or 254
        return 100.0 * (asked if 0 < asked < most else most)

    def _ramp_target(self, dt_s: float, acceleration: float) -> None:
        """A lower goal speed is taken at once, but 0 is ramped to. A goal too near to brake for is passed."""
        left, step = self.goal - self.target, acceleration * dt_s
        toward = math.copysign(1.0, left)
        speed = self._ramp_speed * toward
        if self.goal_speed:
            top: float = max(abs(self.goal_speed) // reg.SPEED_STEP, 1) * reg.SPEED_STEP
            speed = min(speed, top)
        else:
            top = self.motor.free_rad_s * abs(self.ticks_per_rad) if self.zero_is_unlimited else 0.0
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
