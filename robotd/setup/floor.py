"""The wheels' size and spacing, from a drive and a turn that the owner measures with a tape."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from robotd.body.description import Base
from robotd.body.wheels import Drive
from robotd.common.errors import SetupError
from robotd.setup.jog import Jog
from robotd.setup.owner import Owner
from robotd.setup.report import Report

# The cautious ceiling's speed, and enough force for a carpet (guess).
LIMITS = {"max_base_speed_mps": 0.1, "max_base_force_n": 30.0}
# Each is of another length, so that a number which is typed twice does not confirm itself.
_DRIVES_M = (1.0, -0.8, 0.9, -0.7)
_TURNS = (1, -1, 1, -1)
_AGREED = 0.015  # twice what a tape that is 3 mm off makes of two drives
_SPIN_RADPS = 0.5
_MARK = "Mark the floor below the left wheel's hub."
_OTHER = {"other": "something else"}


def _agreed(owner: Owner, stated: float, tries: int, measure: Callable[[int, float], float]) -> float:
    """A measurement counts once it agrees with what was stated, or with another one."""
    found: list[float] = []
    for attempt in range(tries):
        new = measure(attempt, found[-1] if found else stated)
        for earlier in found:
            if abs(new / earlier - 1) <= _AGREED:
                return (new + earlier) / 2
        if abs(new / stated - 1) <= _AGREED:
            return new
        found.append(new)
        if len(found) < tries:
            owner.say("That is not what was expected, so it is measured once more.", "note")
    raise SetupError(f"No two of the {tries} measurements agree. Check that the tyres grip and are tight.")


def _span_m(base: Base) -> float:
    """Across the circle on which the wheels stand."""
    return base.track_m or 2 * base.omni_radius_m


class Floor:
    def __init__(self, jog: Jog, owner: Owner, base: Base) -> None:
        self._jog, self._owner, self._base = jog, owner, base

    def measure(self, report: Report) -> dict[str, float]:
        """The keys of `[body]` that were measured. Raises SetupError."""
        jog, owner, stated = self._jog, self._owner, self._base
        for wheel in jog.wheels:
            jog.energise(wheel)
        radius_m = _agreed(owner, stated.wheel_radius_m, len(_DRIVES_M), self._drive)
        report.add(
            "wheel_radius",
            "ok" if abs(radius_m / stated.wheel_radius_m - 1) <= _AGREED else "note",
            f"The wheels roll as if {radius_m * 2000:.1f} mm across; the config had "
            f"{stated.wheel_radius_m * 2000:.1f}.",
        )
        self._base = replace(stated, wheel_radius_m=radius_m)
        span_m = _agreed(owner, _span_m(stated), len(_TURNS), self._turn)
        report.add(
            "wheel_track",
            "ok" if abs(span_m / _span_m(stated) - 1) <= _AGREED else "note",
            f"The robot turns as if its wheels stood on a circle {span_m * 1000:.0f} mm across; the config "
            f"had {_span_m(stated) * 1000:.0f}.",
        )
        spacing = {"track_m": span_m} if stated.track_m else {"omni_radius_m": span_m / 2}
        return {key: round(value, 5) for key, value in ({"wheel_radius_m": radius_m} | spacing).items()}

    def _roll(self, base: Base, twist: tuple[float, float, float], seconds: float) -> tuple[float, ...]:
        """As far as this twist goes in this time, by these wheels. Returns how far their encoders went."""
        drive = Drive(base, self._jog.wheels)
        self._owner.pause()
        return drive.to_twist(self._jog.roll(drive.to_wheels(*twist), seconds))

    def _expect(self, key: str, question: str, ways: tuple[str, str], sign: float) -> None:
        if self._owner.choose(key, question, dict.fromkeys(ways, "") | _OTHER) != ways[sign < 0]:
            raise SetupError(
                f"The robot should have gone {ways[sign < 0]}, so a wheel's sign or id is wrong. Do not "
                "drive. Stand it on its box, and run `robotd commission --only wheels`."
            )

    def _drive(self, attempt: int, radius_m: float) -> float:
        """A mistyped length must not lengthen the next drive, so it is planned for the larger wheel."""
        owner, length_m, speed = self._owner, _DRIVES_M[attempt], LIMITS["max_base_speed_mps"]
        base = replace(self._base, wheel_radius_m=max(radius_m, self._base.wheel_radius_m))
        way = "forward" if length_m > 0 else "back the way that it came"
        owner.wait("floor.drive", f"{_MARK} The robot then drives {way}.")
        dx, dy, _ = self._roll(base, (math.copysign(speed, length_m), 0, 0), abs(length_m) / speed)
        self._expect("floor.drive.way", "Which way did it drive?", ("forward", "backward"), length_m)
        question = "How many centimetres is the hub from that mark now? Give one decimal."
        measured_m = owner.number("floor.drive.cm", question, 20, 250, None) / 100
        return base.wheel_radius_m * measured_m / math.hypot(dx, dy)

    def _turn(self, attempt: int, span_m: float) -> float:
        """After about one turn, a wheel's distance from where it began tells the angle."""
        owner, omega = self._owner, _TURNS[attempt] * _SPIN_RADPS
        scale = span_m / _span_m(self._base)
        base = replace(
            self._base, track_m=self._base.track_m * scale, omni_radius_m=self._base.omni_radius_m * scale
        )
        owner.wait("floor.turn", f"{_MARK} The robot then turns round once.")
        turned = abs(self._roll(base, (0, -base.axle_x_m * omega, omega), math.tau / _SPIN_RADPS)[2])
        question = "Seen from above, which way did it turn?"
        self._expect("floor.turn.way", question, ("anticlockwise", "clockwise"), omega)
        ends = {
            "short": "it stopped before the mark, or on it",
            "past": "it went past the mark",
            "far": "it was over a quarter of a turn from going round once",
        }
        end = owner.choose("floor.turn.end", "Where did the left wheel stop?", ends)
        if end == "far":
            question = (
                "How many centimetres is it from the middle of one tyre to the other's?"
                if base.track_m
                else "How many centimetres across is the circle on which the wheels stand?"
            )
            return owner.number("floor.track", question, 10, 100, None) / 100
        question = "How many centimetres is the hub from that mark, in a straight line? Give one decimal."
        chord_m = owner.number("floor.turn.cm", question, 0, 100, None) / 100
        return span_from_turn(span_m * turned / 2, chord_m if end == "past" else -chord_m)


def span_from_turn(rolled_m: float, chord_m: float) -> float:
    """The circle on which a wheel that rolled this far went round once, and then this chord further."""
    span_m = rolled_m / math.pi
    for _ in range(20):
        span_m = rolled_m / (math.pi + math.asin(max(-1.0, min(1.0, chord_m / span_m))))
    return span_m
