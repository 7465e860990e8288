"""All that control can ask of a servo: one wish each on a tick. The filter may give less, or nothing.

Values are in the servo's own units.
"""

import math
from dataclasses import dataclass


@dataclass(slots=True)
class Move:
    """Take a joint's or a gripper's goal one step toward this one. Unless brisk, it keeps to `GENTLE`."""

    goal: int
    effort: float
    brisk: bool = False


@dataclass(slots=True)
class Drive:
    """Turn a wheel. It is heard only if every wheel has one, and the least `force_n` is the whole base's."""

    speed: float
    force_n: float


@dataclass(slots=True)
class Hold:
    """Keep a joint where it is, leading it by the sag that its load causes, with no more effort than now."""

    lead: int
    effort: float = math.inf


@dataclass(slots=True)
class Ease:
    """Lower the effort. It cannot raise it."""

    effort: float


@dataclass(slots=True)
class SetUp:
    """Write this register's value from the profile. `LOCK` must come first, and `ACCELERATION` last."""

    address: int


class Brake:
    """Zero this wheel, and every other that turns. A limp wheel that is set up takes torque by it."""


class Energise:
    """Give a limp joint a slow and weak goal where it is."""


class TorqueOn:
    """For a servo that took no torque from its first goal."""


class Release:
    """Torque off."""


Wish = Move | Drive | Hold | Ease | SetUp | Brake | Energise | TorqueOn | Release
