"""What the filter knows of each servo. It comes from the wire and its own writes, never from control."""

from dataclasses import dataclass, field

from firmware_limits import registers
from firmware_limits.floors import MAX_WHEEL_LEAD_TICKS_PER_S, Floors, supply_range_v
from firmware_limits.gate import Axis
from firmware_limits.lead import Lead
from firmware_limits.motor import MODELS, variant_of
from firmware_limits.noise import NoiseFilter
from firmware_limits.profile import (
    POSITION_GAIN,
    POSITION_MODE,
    WHEEL_MODE,
    Setting,
    acceleration_register,
    brakes_as_planned,
    has_restarted,
    profile,
)
from firmware_limits.registers import Feedback

NEVER = 1 << 30
_STRAINING_WITHIN = 5  # of its effort limit, in 0.1% of duty


@dataclass(slots=True, kw_only=True)
class Known(Axis):
    """Ages are counted in reads of the bus."""

    name: str
    bus: str
    id: int
    role: str
    gain: int = POSITION_GAIN
    stated_variant: str | None = None
    led: bool = False
    lead: Lead | None = None  # of a led wheel, while it is ours
    seen: Feedback | None = None  # its heat, supply and status count only once they have been through `noise`
    noise: NoiseFilter = field(default_factory=NoiseFilter)
    silent_for: int = NEVER
    settings: bytes | None = None  # registers 0 to 39, unless it has restarted since they were read
    mode: int | None = None
    supply_v: tuple[float, float] = (4.0, 14.0)  # the widest, until its settings have been read
    locked: bool = False  # its EEPROM, by us
    profiled: bool = False  # its settings were read back as the profile has them
    ready: bool = False  # profiled, and last read with the floor's ramp and within the heat and supply floors
    unfit_for: int = 0  # not both ready and live, or a wheel that could not brake as planned
    ours: bool = False  # its goal and effort are the filter's own, and no longer taken from its registers
    capped: bool = False  # it has been commanded since it last restarted, so its effort is our charge
    unmoved_for: int = 0
    brisk: bool = False  # its last move was
    first_held_at: int | None = None  # its position at the first hold since it last moved
    armed: bool = False  # its last command was a first one, with which it may be given torque

    def profile(self, floors: Floors) -> list[Setting]:
        assert self.settings is not None
        travel = None if self.role == "wheel" else self.travel
        gain = self.variant.position_gain(self.gain)
        return profile(floors, travel, self.settings[registers.PHASE], gain, self.led)

    def take_settings(self, floors: Floors, settings: bytes) -> None:
        if settings == self.settings and self.profiled:
            return
        self.settings, self.mode = settings, settings[registers.MODE]
        self.power_up_effort = registers.word_at(settings, registers.POWER_UP_EFFORT)
        self.variant = variant_of(settings, self.stated_variant)
        self.supply_v = supply_range_v(floors, self.variant, settings)
        self.profiled = registers.word_at(settings, registers.MODEL) in MODELS and all(
            setting.found_in(settings) == setting.value for setting in self.profile(floors)
        )

    def take_reading(self, floors: Floors, seen: Feedback | None) -> None:
        self.unmoved_for += 1
        self.unfit_for += 1
        if seen is None:
            self.silent_for += 1
            self.live = False
            return
        if self.ours and has_restarted(seen, self.power_up_effort):
            self.settings = self.mode = None
            self.ours = self.capped = self.profiled = self.locked = self.armed = False
        if not self.ours:
            self.goal, self.goal_speed, self.effort = seen.goal, seen.goal_speed, seen.effort
            self.step, self.rounded_off = 0, 0.0
        self.seen, self.silent_for, self.gained = seen, 0, seen.speed - self.speed
        self.position, self.speed, wheel = seen.position % 4096, seen.speed, self.role == "wheel"
        _, volts, self.temperature_c, _ = self.noise.take(seen)
        if wheel:
            told = self.goal_speed
            behind = told and (told - seen.speed) * told >= MAX_WHEEL_LEAD_TICKS_PER_S * abs(told)
            self.behind_for = self.behind_for + 1 if behind else 0
        else:
            self.straining = seen.load >= seen.effort - _STRAINING_WITHIN
        if supplied := self.supply_v[0] <= volts <= self.supply_v[1]:
            self.voltage_v = volts
        self.live = (
            supplied
            and seen.torque == 1
            and (self.ours or self.profiled)
            and seen.acceleration > 0
            and self.mode == (WHEEL_MODE if wheel and not self.led else POSITION_MODE)
        )
        self.ready = (
            supplied
            and self.profiled
            and self.temperature_c < floors.max_temperature_c
            and 0 < seen.acceleration <= acceleration_register(floors, wheel)
        )
        if self.live and self.ready and (not wheel or brakes_as_planned(floors, seen)):
            self.unfit_for = 0
