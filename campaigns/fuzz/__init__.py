"""Coverage-guided fuzzing of everything that parses bytes from outside, by atheris."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Target(NamedTuple):
    """`check` raises for an input that is mishandled. `seeds` are inputs that it accepts."""

    check: Callable[[bytes], bool]  # whether the input was accepted
    seeds: Sequence[bytes]
    text: bool = True
