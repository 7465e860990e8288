"""Unit conversion, in exact fractions. A unit is a name below, or a product of them such as `kWh/100km`."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

from robotd.common.errors import Refusal
from robotd.common.schema import printable

_BASES = {"m": "length", "kg": "mass", "s": "time", "A": "current", "K": "temperature", "rad": "angle"}
_PREFIXES = {"n": -9, "u": -6, "µ": -6, "μ": -6, "m": -3, "c": -2, "d": -1, "h": 2, "k": 3, "M": 6, "G": 9}
_WORDS = {"nano": -9, "micro": -6, "milli": -3, "centi": -2, "deci": -1, "hecto": 2, "kilo": 3, "mega": 6}
# Symbols, then words, then a size in the units above. A star marks those that take a prefix.
_TABLE = f"""
*m | metre meter | 1 m
*g | gram gramme | 1/1000 kg
*s sec | second | 1 s
*A | amp ampere | 1 A
*K | kelvin | 1 K
*rad | radian | 1 rad
in | inch inches | 0.0254 m
ft | foot feet | 12 in
yd | yard | 3 ft
mi | mile | 5280 ft
nmi | nautical_mile | 1852 m
ha | hectare | 10000 m2
| acre | 43560 ft2
*L *l | litre liter | 1/1000 m3
| us_gallon us_gal | 231 in3
| us_quart | 1/4 us_gal
| us_pint | 1/8 us_gal
| us_cup | 1/16 us_gal
| us_fl_oz us_fluid_ounce | 1/128 us_gal
| us_tbsp us_tablespoon | 1/256 us_gal
| us_tsp us_teaspoon | 1/768 us_gal
| uk_gallon uk_gal | 4.54609 L
| uk_quart | 1/4 uk_gal
| uk_pint | 1/8 uk_gal
| uk_fl_oz uk_fluid_ounce | 1/160 uk_gal
t | tonne | 1000 kg
lb lbs | pound | 0.45359237 kg
oz | ounce | 1/16 lb
st | stone | 14 lb
| us_ton | 2000 lb
| uk_ton | 2240 lb
min | minute | 60 s
h hr | hour | 60 min
d | day | 24 h
| week | 7 d
kph | | 1 km/h
mph | | 1 mi/h
kn | knot | 1 nmi/h
| us_mpg | 1 mi/us_gal
| uk_mpg | 1 mi/uk_gal
rev | revolution turn | {math.tau} rad
deg ° | degree | 1/360 rev
rpm | | 1 rev/min
*N | newton | 1 kg*m/s2
kgf | | 9.80665 N
lbf | | 0.45359237 kgf
Nm | newton_metre newton_meter | 1 N*m
*Pa | pascal | 1 N/m2
*bar | bar | 100000 Pa
atm | atmosphere | 101325 Pa
psi | | 1 lbf/in2
mmHg | | 133.322387415 Pa
*J | joule | 1 N*m
*W | watt | 1 J/s
*Wh | watt_hour | 1 W*h
*cal | | 4.184 J
| kilocalorie | 1 kcal
BTU | btu | 1055.05585262 J
hp | horsepower | 550 ft*lbf/s
*V | volt | 1 W/A
*Ah | amp_hour | 1 A*h
| delta_c | 1 K
| delta_f | 5/9 K
"""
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


_SYMBOLS = {it: _Unit(Fraction(1), tuple(int(it == other) for other in _BASES)) for it in _BASES}
_NAMES: dict[str, _Unit] = {}


def convert(value: float, source: str, target: str) -> float:
    """Raises Refusal."""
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
        return _Unit(scale[0], _SYMBOLS["K"].powers, scale[1])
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
    word = name.lower()
    for unit in (_SYMBOLS.get(name), _NAMES.get(word), _NAMES.get(word.removesuffix("s"))):
        if unit:
            return unit
    if _scale(name):
        raise _refused("A temperature cannot be part of another unit. Use delta_C, delta_F or K.")
    word = word.removesuffix("s")
    if word == "calorie":
        raise _refused("A food's calorie is 1,000 of a physicist's. Use `kcal` for food, or `cal`.")
    word = _AMBIGUOUS.get(word, word)
    if kinds := [f"`{it}`" for it in (f"us_{word}", f"uk_{word}") if it in _NAMES]:
        raise _refused(f"`{name}` differs from country to country. Use {' or '.join(kinds)}.")
    raise _unknown(name)


def _unknown(name: str) -> Refusal:
    import difflib

    known = [*_SYMBOLS, *_NAMES, *_SCALES]
    near = [it for it in known if it.lower() == name.lower()] or difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {' or '.join(f'`{it}`' for it in near)}?" if near else "Use one such as km/h."
    return _refused(f"`{printable(name)}` is no unit that robotd knows. {hint}")


def _kind(unit: _Unit) -> str:
    parts = [(name, power) for name, power in zip(_BASES.values(), unit.powers, strict=True) if power]
    return " x ".join(name if power == 1 else f"{name}^{power}" for name, power in parts) or "a plain number"


def _refused(detail: str) -> Refusal:
    return Refusal("lookup.argument", detail)


def _define(symbols: str, words: str, definition: str) -> None:
    factor, other = definition.split()
    base = _unit(other)
    unit = _Unit(Fraction(factor) * base.size, base.powers)
    for table, names, prefixes in ((_SYMBOLS, symbols, _PREFIXES), (_NAMES, words, _WORDS)):
        for name in names.split():
            table[name.lstrip("*")] = unit
            if name.startswith("*") or (table is _NAMES and symbols.startswith("*")):
                for prefix, power in prefixes.items():
                    table[prefix + name.lstrip("*")] = unit._replace(size=unit.size * Fraction(10) ** power)


for _row in _TABLE.strip().splitlines():
    _define(*_row.split("|"))
