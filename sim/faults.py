"""Every fault that can be injected. A method's name is the kind, and its parameters are the arguments."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from sim.errors import SimError
from sim.servo import registers as reg
from sim.servo.bus import Bus, Line

if TYPE_CHECKING:
    from sim.layouts import Joint, Layout
    from sim.plant import Plant
    from sim.servo.sts3215 import Servo
    from sim.world.physics import World

Undo = Callable[[], object]


def number(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise SimError(f"{name} is {value!r}; give a number from {low:g} to {high:g}")
    return value


def vector(name: str, value: object, limit: float) -> list[float]:
    if not isinstance(value, list | tuple) or len(value) != 3:
        raise SimError(f"{name} is {value!r}; give three numbers")
    return [number(name, item, -limit, limit) for item in value]


class Parts(Protocol):
    """What a fault can reach of a rig."""

    layout: Layout
    servos: dict[str, Servo]
    buses: dict[str, Bus]
    plant: Plant

    @property
    def world(self) -> World: ...
    def servo(self, motor: str) -> Servo: ...
    def joint(self, motor: str) -> Joint: ...
    def bus(self, name: str) -> Bus: ...


class Faults:
    """Each kind returns what undoes it. Where `bus` or `motor` is optional, leaving it out means all."""

    def __init__(self, rig: Parts) -> None:
        self._rig = rig

    def _buses(self, bus: str | None) -> list[Bus]:
        return list(self._rig.buses.values()) if bus is None else [self._rig.bus(bus)]

    def _on_line(self, bus: str | None, **settings: object) -> list[Undo]:
        lines = [each.line for each in self._buses(bus)]
        for line in lines:
            vars(line).update(settings)
        return [partial(setattr, line, key, getattr(Line, key)) for line in lines for key in settings]

    def corrupt_reply(self, bus: str | None = None, count: int = 1) -> list[Undo]:
        """Flip one bit in each of the next replies."""
        return self._on_line(bus, corrupt_next=int(number("count", count, 1, 1e9)))

    def corrupt_share(self, share: float, bus: str | None = None) -> list[Undo]:
        return self._on_line(bus, corrupt_share=number("share", share, 0, 1))

    def stray_bytes(self, bus: str | None = None, count: int = 5, hex: str | None = None) -> list[Undo]:
        """Random bytes, or the given ones, ahead of the next reply."""
        try:
            given = bytes.fromhex(hex or "")
        except (TypeError, ValueError):
            raise SimError(f'hex is {hex!r}; give pairs of hex digits, such as "ff ff 01"') from None
        size = int(number("count", count, 1, 4096))
        return self._on_line(bus, stray=given or self._buses(bus)[0].random.randbytes(size))

    def echo(self, bus: str | None = None) -> list[Undo]:
        return self._on_line(bus, echo=True)

    def collisions(self, bus: str | None = None) -> list[Undo]:
        """Bytes sent while replies are still due are lost, where otherwise they wait their turn."""
        return self._on_line(bus, collisions=True)

    def cut_write(self, bus: str | None = None, keep_bytes: int | None = None) -> list[Undo]:
        """End the next write packet early (by default halfway), with all that was sent along with it."""
        keep = None if keep_bytes is None else int(number("keep_bytes", keep_bytes, 0, 259))
        return self._on_line(bus, cut_next_write=True, cut_keeps_bytes=keep)

    def break_chain(self, bus: str, after_id: int) -> list[Undo]:
        """Cut the data line beyond this servo, or at the adapter if 0. The servos beyond keep their power."""
        chain = self._rig.bus(bus)
        ids = [0] + [servo.id for servo in chain.servos]
        if after_id not in ids:
            raise SimError(f"after_id is {after_id!r}; on bus {bus} choose from {ids}")
        chain.connected = chain.servos[: ids.index(after_id)]
        return [partial(setattr, chain, "connected", chain.servos)]

    def mute(self, motor: str, deaf: bool = True) -> list[Undo]:
        servo = self._rig.servo(motor)
        servo.mute, servo.deaf = True, bool(deaf)
        return [partial(setattr, servo, "mute", False), partial(setattr, servo, "deaf", False)]

    def fault_bits(self, motor: str, bits: int) -> list[Undo]:
        """Raise status bits. Those that register 19 names unload the motor, as if they had tripped."""
        servo = self._rig.servo(motor)
        servo.forced_faults = int(number("bits", bits, 0, 255))
        return [partial(setattr, servo, "forced_faults", 0)]

    def restart(self, motor: str, down_s: float = 0.0) -> list[Undo]:
        """With no time down, only the registers give the restart away."""
        self._rig.servo(motor).restart(number("down_s", down_s, 0, 3600))
        return []

    def supply(self, volts: float, bus: str | None = None, motor: str | None = None) -> list[Undo]:
        number("volts", volts, 0, 25.5)
        servos = [self._rig.servo(motor)] if motor else [s for each in self._buses(bus) for s in each.servos]
        for servo in servos:
            servo.supply(volts)
        return [partial(servo.supply, servo.drive.motor.rated_volts) for servo in servos]

    def temperature(self, motor: str, celsius: float) -> list[Undo]:
        """The servo heats or cools from there; clearing returns it to where it was."""
        drive = self._rig.servo(motor).drive
        before, drive.temperature_c = drive.temperature_c, number("celsius", celsius, 0, 255)
        return [partial(setattr, drive, "temperature_c", before)]

    def position_jump(self, motor: str, ticks: int = 1000, once: bool = True) -> list[Undo]:
        servo = self._rig.servo(motor)
        servo.misread(by_ticks=int(number("ticks", ticks, -4095, 4095)), once=bool(once))
        return [servo.misread]

    def position_reading(self, motor: str, value: int = 5000, once: bool = True) -> list[Undo]:
        servo = self._rig.servo(motor)
        servo.misread(value=int(number("value", value, -32767, 32767)), once=bool(once))
        return [servo.misread]

    def write_register(self, motor: str, address: int, value: int) -> list[Undo]:
        """Another program's write, with all its side effects. It is not in the wire log."""
        if not isinstance(address, int) or address not in reg.WRITABLE:
            raise SimError(f"address is {address!r}; the writable registers are 5 to 55, and 85")
        signed = address in reg.SIGN_BIT
        most = (1 << (reg.SIGN_BIT[address] if signed else 8 * reg.width(address))) - 1
        data = reg.encode(address, int(number("value", value, -most if signed else 0, most)))
        self._rig.servo(motor).write(address, data)
        return []

    def block(self, motor: str) -> list[Undo]:
        """Hold a joint or wheel where it is."""
        self._rig.plant.block(self._rig.joint(motor).name, True)
        return [partial(self._rig.plant.block, motor, False)]

    def hard_stop(self, motor: str, min_deg: float | None = None, max_deg: float | None = None) -> list[Undo]:
        """Move a joint's mechanical stops, as an object between the fingers does."""
        own = self._rig.joint(motor).stops_rad
        low, high = own or (-1e9, 1e9)
        if min_deg is not None:
            low = math.radians(number("min_deg", min_deg, -1e6, 1e6))
        if max_deg is not None:
            high = math.radians(number("max_deg", max_deg, math.degrees(low), 1e6))
        self._rig.plant.set_stops(motor, (low, high))
        return [partial(self._rig.plant.set_stops, motor, own)]

    def torque(self, motor: str, torque_nm: float) -> list[Undo]:
        self._rig.plant.set_torque(self._rig.joint(motor).name, number("torque_nm", torque_nm, -50, 50))
        return [partial(self._rig.plant.set_torque, motor, 0.0)]

    def move_joint(self, motor: str, angle_deg: float) -> list[Undo]:
        """Put a joint somewhere at once, as a hand would a limp one."""
        angle_rad = math.radians(number("angle_deg", angle_deg, -1e6, 1e6))
        self._rig.plant.set_angle(self._rig.joint(motor).name, angle_rad)
        return []

    def lift_wheel(self, motor: str) -> list[Undo]:
        if not self._rig.joint(motor).is_wheel:
            raise SimError(f"{motor} is not a wheel")
        self._rig.plant.lift_wheel(motor, True)
        return [partial(self._rig.plant.lift_wheel, motor, False)]

    def slippery_floor(self, friction: float = 0.02) -> list[Undo]:
        world = self._rig.world
        world.set_floor_friction(number("friction", friction, 0, 5))
        return [partial(world.set_floor_friction, world.nominal_floor_friction)]

    def carpet(self, rolling_n: float = 8.0) -> list[Undo]:
        """The floor takes this much more force to roll on. 8 N is a guess for a cart on a short pile."""
        self._rig.world.set_carpet(number("rolling_n", rolling_n, 0, 100))
        return [partial(self._rig.world.set_carpet, 0.0)]

    def push(self, arm: str, force_n: Sequence[float]) -> list[Undo]:
        """A steady force on the gripper frame, along the floor frame's axes."""
        arms = [each.name for each in self._rig.layout.arms]
        if arm not in arms:
            raise SimError(f"arm is {arm!r}; choose from {arms}")
        self._rig.world.push(arm, vector("force_n", force_n, 500))
        return [partial(self._rig.world.push, arm, (0, 0, 0))]

    def place_cup(self, position_m: Sequence[float]) -> list[Undo]:
        self._rig.world.place_cup(vector("position_m", position_m, 10))
        return []

    def shift_inlet(self, by_m: Sequence[float]) -> list[Undo]:
        """The depot's inlet is this far from where its scene put it."""
        self._rig.world.shift_inlet(vector("by_m", by_m, 1))
        return [partial(self._rig.world.shift_inlet, (0, 0, 0))]


class Injector:
    """Finds a fault by name, checks its arguments and remembers how to undo it."""

    def __init__(self, faults: Faults) -> None:
        self.kinds: dict[str, Callable[..., list[Undo]]] = {
            name: getattr(faults, name) for name in vars(Faults) if not name.startswith("_")
        }
        self._active: list[tuple[str, dict[str, Any], list[Undo]]] = []

    def _find(self, kind: str) -> Callable[..., list[Undo]]:
        if kind not in self.kinds:
            raise SimError(f"there is no fault {kind!r} here; choose from {', '.join(self.kinds)}")
        return self.kinds[kind]

    def inject(self, kind: str, args: dict[str, Any]) -> None:
        fault = self._find(kind)
        try:
            inspect.signature(fault).bind(**args)
        except TypeError as error:
            takes = ", ".join(inspect.signature(fault).parameters)
            raise SimError(f"{kind}: {error}; it takes {takes}") from None
        undo = fault(**args)
        if undo and not any(entry[:2] == (kind, args) for entry in self._active):
            self._active.append((kind, args, undo))

    def clear(self, kind: str | None, args: dict[str, Any]) -> None:
        if kind is not None:
            self._find(kind)
        for entry in self._active[::-1]:
            if kind in (None, entry[0]) and args.items() <= entry[1].items():
                self._active.remove(entry)
                for undo in entry[2]:
                    undo()
