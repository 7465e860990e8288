"""From a price sensor's state to cents for a kWh, now and later. No clock, no network, and no floats."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

# Listed, since some three-letter names are a hundredth of a currency: GBX, ORE.
_CURRENCIES = re.compile(
    r"(?i:aed|ars|aud|bam|bgn|brl|cad|chf|clp|cny|czk|dkk|eur|euro|hkd|huf|idr|ils|inr|isk|jpy|krw|mdl|mkd|mxn"
    r"|myr|nok|nzd|php|pln|ron|rsd|sek|sgd|thb|try|twd|uah|usd|zar|kr\.?|kč|zł|ft|lei)|GBP|gbp|[€$£¥₹]"
)
_HUNDREDTHS = re.compile(r"(?i:c|ct\.?|cents?|c€|€c|¢|snt|[öøo]re|p|pence|gbx|gr|rp\.|rappen)|GBp")
_WH_IN = {"Wh": 1, "kWh": 1000, "kwh": 1000, "KWh": 1000, "KWH": 1000, "MWh": 10**6, "MWH": 10**6}
_NUMBER = re.compile(r"[-+]?([0-9]{1,12}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][-+]?[0-9]{1,2})?")
_DEAREST = Decimal(10**9)  # cents for a kWh: far past any tariff, in any currency
# Templates do their sums in floats, and 0.30000000000000004 must not round up to 31 cents.
_FINEST = Decimal("0.000001")
# A sensor may round its state more coarsely than its schedule.
_SAME_PRICE = Decimal("0.5")
_HOUR = timedelta(hours=1)

# Nord Pool and Energi Data Service; ENTSO-e; Octopus Energy; EPEX Spot; Amber.
_LISTS = ("raw_today", "raw_tomorrow", "prices", "rates", "data", "forecasts")
_STARTS = ("start", "start_time", "hour", "time")
_ENDS = ("end", "end_time")
_PRICES = ("value", "price", "value_inc_vat", "price_per_kwh", "per_kwh")
# PVPC has an attribute for each local hour. `_d` is the second 02:00 of the night when clocks go back.
_HOURLY = re.compile(r"price_(next_day_)?([01][0-9]|2[0-3])h(_d)?")


class NoPrice(Exception):
    """Its text finishes a sentence that begins with the sensor's name."""


class Entity(NamedTuple):
    """`age` is how long ago it last reported, and `now` the time, both by Home Assistant's clock."""

    state: str
    attributes: Mapping[str, Any]
    age: timedelta
    now: datetime


class Slot(NamedTuple):
    """Times are in UTC, since Python compares two in one zone by their wall clocks."""

    start: datetime
    end: datetime
    cents_kwh: Decimal


def moment(text: object) -> datetime | None:
    """In UTC. A time with no offset names no moment."""
    try:
        found = datetime.fromisoformat(text) if isinstance(text, str) else None
    except ValueError:
        return None
    return found.astimezone(UTC) if found and found.tzinfo and 1970 <= found.year < 9000 else None


def scale(unit: object) -> Decimal:
    """How many cents for a kWh one of this unit is. A cent is a hundredth of the sensor's currency."""
    money, _, energy = (part.strip() for part in str(unit).partition("/"))
    if energy in _WH_IN:
        if _HUNDREDTHS.fullmatch(money):
            return Decimal(1000) / _WH_IN[energy]
        if _CURRENCIES.fullmatch(money):
            return Decimal(100 * 1000) / _WH_IN[energy]
    has = "no unit" if unit is None else f"the unit {str(unit)[:40]!r}"
    raise NoPrice(f"has {has}, where one like EUR/kWh, EUR/MWh or c/kWh is needed")


def _cents(value: object, factor: Decimal) -> Decimal | None:
    if not isinstance(value, str | int | float | Decimal) or not _NUMBER.fullmatch(str(value)):
        return None
    cents = Decimal(str(value)) * factor
    return cents.quantize(_FINEST) if abs(cents) < _DEAREST else None


def price(sensor: Entity, slots: Sequence[Slot], max_age: timedelta) -> Decimal:
    """Cents for a kWh now."""
    if sensor.state in ("unavailable", "unknown"):
        raise NoPrice(f"is {sensor.state}")
    cents = _cents(sensor.state, scale(sensor.attributes.get("unit_of_measurement")))
    if cents is None:
        raise NoPrice(f"says {sensor.state[:40]!r}, which is no price")
    slot = slot_at(slots, sensor.now)
    # Home Assistant shows no sign of life from a sensor whose value stays the same, but a schedule can vouch.
    if slot and abs(slot.cents_kwh - cents) <= _SAME_PRICE:
        return cents
    if slot and sensor.now - sensor.age < slot.start:
        raise NoPrice("is stale: its schedule has moved on to another price")
    if sensor.age > max_age:
        age_s, most_s = sensor.age.total_seconds(), max_age.total_seconds()
        raise NoPrice(
            f"is stale: it last changed {age_s:.0f} s ago, and `max_price_age_s` is {most_s:.0f}. "
            "For a flat or two-rate tariff, the owner raises that or keeps the price in an input_number"
        )
    return cents


def cost_cents(cents_kwh: Decimal, kwh: float) -> int:
    """Rounded up. A negative price costs nothing, and earns nothing."""
    return max(0, math.ceil(cents_kwh * Decimal(str(kwh))))


def schedule(entities: Sequence[Entity], unit: object, zone: tzinfo) -> list[Slot]:
    """The prices in their attributes, in order. `unit` is for an entity that has none of its own."""
    rows: dict[datetime, tuple[datetime | None, Decimal | None]] = {}
    for entity in entities:
        try:
            factor = scale(entity.attributes.get("unit_of_measurement", unit))
        except NoPrice:
            continue
        for start, end, value in (*_listed(entity), *_hourly(entity, zone)):
            rows.setdefault(start, (end, _cents(value, factor)))
    starts = sorted(rows)
    # A row with no end lasts as long as the shortest step, so that a gap in the list stays a gap.
    step = min([_HOUR, *(later - start for start, later in pairwise(starts))])
    slots = []
    for start in starts:
        end, cents = rows[start]
        end = end or start + step
        if cents is not None and start < end:
            slots.append(Slot(start, end, cents))
    return slots


_Row = tuple[datetime, datetime | None, object]


def _listed(entity: Entity) -> Iterator[_Row]:
    for name in _LISTS:
        rows = entity.attributes.get(name)
        for row in rows if isinstance(rows, list) else ():
            if isinstance(row, dict) and (start := moment(_first(row, _STARTS))):
                # Amber's intervals begin one second past the minute.
                yield start.replace(second=0, microsecond=0), moment(_first(row, _ENDS)), _first(row, _PRICES)


def _first(row: Mapping[str, object], keys: Sequence[str]) -> object:
    return next((row[key] for key in keys if key in row), None)


def _hourly(entity: Entity, zone: tzinfo) -> Iterator[_Row]:
    """They carry no date, and belong to the day on which they were written."""
    day = (entity.now - entity.age).astimezone(zone).date()
    for name, value in entity.attributes.items():
        if found := _HOURLY.fullmatch(name):
            hour = time(int(found[2]), fold=int(bool(found[3])))
            start = datetime.combine(day + timedelta(days=bool(found[1])), hour, zone).astimezone(UTC)
            yield start, start + _HOUR, value


def slot_at(slots: Sequence[Slot], when: datetime) -> Slot | None:
    return next((slot for slot in slots if slot.start <= when < slot.end), None)


def next_time(clock: time, now: datetime, zone: tzinfo) -> datetime:
    """When clocks in that zone next show this, which on one night they do twice and on another never."""
    today, since = now.astimezone(zone).date(), now - timedelta(minutes=1)  # the running minute counts
    times = (
        datetime.combine(today + timedelta(days), clock.replace(fold=fold), zone).astimezone(UTC)
        for days in range(3)
        for fold in (0, 1)
    )
    return next(when for when in times if when > since and when.astimezone(zone).time() == clock)


def next_window(slots: Sequence[Slot], now: datetime, ceiling: Decimal) -> Slot | None:
    """The first unbroken run of coming slots at or under the ceiling, with the dearest price in it."""
    window = None
    for slot in slots:
        cheap = slot.start > now and slot.cents_kwh <= ceiling
        if window and not (cheap and slot.start <= window.end):
            break
        if window:
            window = Slot(window.start, max(window.end, slot.end), max(window.cents_kwh, slot.cents_kwh))
        elif cheap:
            window = slot
    return window
