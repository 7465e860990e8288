"""Unit conversion, in exact fractions. A unit is a name, or a product of them such as `kWh/100km`.

pint gives each name's size. It is never given a caller's expression, which it would evaluate and cache.
"""

import functools
import re
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

from robotd.common.errors import Refusal
from robotd.common.schema import printable

if TYPE_CHECKING:
    from pint import UnitRegistry

_BASES = {
    "meter": "length",
    "gram": "mass",
    "second": "time",
    "ampere": "current",
    "kelvin": "temperature",
    "radian": "angle",
}
# Only these of pint's units are offered. Among the rest a gallon is American, and `Nm` is a count of yarn.
_PREFIXED = (
    *_BASES,
    *("liter", "newton", "pascal", "bar", "joule", "watt", "watt_hour", "calorie", "volt", "ampere_hour"),
)
_UNPREFIXED = (
    *("inch", "foot", "yard", "mile", "nautical_mile", "hectare", "metric_ton", "pound", "ounce", "stone"),
    *("minute", "hour", "day", "week", "kilometer_per_hour", "mile_per_hour", "knot"),
    *("turn", "degree", "revolutions_per_minute", "force_kilogram", "force_pound", "horsepower"),
    *("standard_atmosphere", "pound_force_per_square_inch"),
)
# Words that pint lacks, or gives another size.
_WORDS = {
    word: definition
    for words, definition in {
        "acre": "43560 ft**2",
        "us_gallon us_gal": "gallon",
        "us_quart": "quart",
        "us_pint": "pint",
        "us_cup": "cup",
        "us_fl_oz us_fluid_ounce": "fluid_ounce",
        "us_tbsp us_tablespoon": "tablespoon",
        "us_tsp us_teaspoon": "teaspoon",
        "uk_gallon uk_gal": "imperial_gallon",
        "uk_quart": "imperial_quart",
        "uk_pint": "imperial_pint",
        "uk_fl_oz uk_fluid_ounce": "imperial_fluid_ounce",
        "us_ton": "US_ton",
        "uk_ton": "UK_ton",
        "us_mpg": "mile / gallon",
        "uk_mpg": "mile / imperial_gallon",
        "newton_metre newton_meter": "N * m",
        "btu": "Btu_it",
        "delta_c": "delta_degC",
        "delta_f": "delta_degF",
    }.items()
    for word in words.split()
}
_SYMBOLS = {"Nm": "N * m", "mmHg": "mmHg", "st": "stone", "kn": "knot", "rev": "turn", "°": "degree"}
_SPELLINGS = {"gramme": "gram", "amp_hour": "ampere_hour", "inches": "inch"}
_Scale = tuple[Fraction, Fraction]  # kelvins to a degree, and degrees from absolute zero to its own
_SCALES: dict[str, _Scale] = {
    **dict.fromkeys(("c", "celsius", "centigrade"), (Fraction(1), Fraction("273.15"))),
    **dict.fromkeys(("f", "fahrenheit"), (Fraction(5, 9), Fraction("459.67"))),
}
_AMBIGUOUS = {"gal": "gallon", "qt": "quart", "pt": "pint", "floz": "fl_oz"}
_TERM = r"([1-9][0-9]{0,5})?_?([^\W\d]+?|°)(?:\^?(-?[1-4]))?"


class _Unit(NamedTuple):
    size: Fraction
    powers: tuple[int, ...]  # of each base
    zero: Fraction = Fraction(0)


def convert(value: float, source: str, target: str) -> float:
    """Raises Refusal. The first call blocks while pint loads."""
    given, wanted = _unit(source), _unit(target)
    if given.powers != wanted.powers:
        kinds = f"`{printable(source)}` is {_kind(given)}, and `{printable(target)}` is {_kind(wanted)}"
        raise _refused(f"{kinds}. One cannot be given in the other.")
    base = (Fraction(str(value)) + given.zero) * given.size
    if given.zero or wanted.zero:
        if "delta" in f"{source} {target}".lower():
            raise _refused("One is a temperature, and the other a difference of two. Use C and F, or deltas.")
        if base < 0:
            raise _refused("That is below absolute zero. For a difference, use delta_C, delta_F or K.")
    result = base / wanted.size - wanted.zero
    if result and not 1e-300 < abs(result) < 1e300:
        raise _refused("The result is too large or too small for a number. Use units nearer in size.")
    return float(f"{float(result):.15g}")


def _unit(text: str) -> _Unit:
    text = text.strip().translate(str.maketrans({"²": "2", "³": "3", "·": "*", "℃": "C", "℉": "F"}))
    if scale := _scale(text):
        return _Unit(scale[0], _defined("kelvin").powers, scale[1])
    above, slash, below = re.sub(r"(?i) per ", "/", text).partition("/")
    terms = [(term, 1) for term in above.split("*")] + [(term, -1) for term in below.split("/") if slash]
    if len(terms) > 4:
        raise _refused(f"`{printable(text)}` has over 4 parts. Use a simpler unit.")
    size, powers = Fraction(1), [0] * len(_BASES)
    for term, sign in terms:
        term = re.sub(r"[ -]+(?=[^\W\d])", "_", term.strip())
        term = re.sub(r"(?i)^(square|cubic)_(.*)", lambda it: it[2] + "23"[it[1][0] in "cC"], term)
        parts = re.fullmatch(_TERM, term)
        if parts is None:
            raise _unknown(term)
        unit, power = _named(parts[2]), sign * int(parts[3] or 1)
        size *= Fraction(parts[1] or 1) ** sign * unit.size**power
        powers = [total + own * power for total, own in zip(powers, unit.powers, strict=True)]
    return _Unit(size, tuple(powers))


def _scale(text: str) -> _Scale | None:
    return _SCALES.get(re.sub(r"^(°|º|degrees?|deg)[ _]?", "", text.lower()))


def _named(name: str) -> _Unit:
    """A symbol's case matters, since mW is not MW. A word's does not."""
    word = name.lower().removesuffix("s")
    if _scale(name):
        raise _refused("A temperature cannot be part of another unit. Use delta_C, delta_F or K.")
    if word == "calorie":
        raise _refused("A food's calorie is 1,000 of a physicist's. Use `kcal` for food, or `cal`.")
    if definition := _SYMBOLS.get(name) or _WORDS.get(word):
        return _defined(definition)
    for prefix, unit in _offered(name):
        # pint takes any `s` for a plural, but `kWs` is not kilowatts.
        if unit == "second" or not name.endswith("s"):
            return _defined(prefix + unit)
    spelled = name.lower()
    for ours, pints in _SPELLINGS.items():
        spelled = spelled.replace(ours, pints)
    for prefix, unit in _offered(spelled):
        if len(spelled) > 2 and spelled.startswith(prefix):
            return _defined(prefix + unit)
    word = _AMBIGUOUS.get(word, word)
    if kinds := [f"`{it}`" for it in (f"us_{word}", f"uk_{word}") if it in _WORDS]:
        raise _refused(f"`{name}` differs from country to country. Use {' or '.join(kinds)}.")
    raise _unknown(name)


def _offered(name: str, case_sensitive: bool = True) -> list[tuple[str, str]]:
    """Each prefix and unit that `name` could stand for."""
    return [
        (prefix, unit)
        for prefix, unit, _ in _registry().parse_unit_name(name, case_sensitive)
        if unit in _PREFIXED or (unit in _UNPREFIXED and not prefix)
    ]


@functools.cache
def _defined(definition: str) -> _Unit:
    """Powers are of root units and not of dimensions, since to pint an angle is a plain number."""
    root: Any = _registry().Quantity(definition).to_root_units()
    powers = dict(root.unit_items())
    return _Unit(Fraction(root.magnitude), tuple(int(powers.get(base, 0)) for base in _BASES))


@functools.cache
def _registry() -> "UnitRegistry[Fraction]":
    from pint import UnitRegistry

    return UnitRegistry(non_int_type=Fraction)


def _unknown(name: str) -> Refusal:
    import difflib

    near = [_registry().get_symbol(prefix + unit) for prefix, unit in _offered(name, case_sensitive=False)]
    near = near or difflib.get_close_matches(name, [*_PREFIXED, *_UNPREFIXED, *_WORDS, *_SCALES], n=1)
    hint = f"Did you mean {' or '.join(f'`{it}`' for it in near)}?" if near else "Use one such as km/h."
    return _refused(f"`{printable(name)}` is no unit that robotd knows. {hint}")


def _kind(unit: _Unit) -> str:
    parts = [(name, power) for name, power in zip(_BASES.values(), unit.powers, strict=True) if power]
    return " x ".join(name if power == 1 else f"{name}^{power}" for name, power in parts) or "a plain number"


def _refused(detail: str) -> Refusal:
    return Refusal("lookup.argument", detail)
