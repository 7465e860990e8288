"""Prices, their units, and each integration's way of listing the coming ones."""

from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robotd.features.drivers.shipped.home_assistant import tariff
from robotd.features.drivers.shipped.home_assistant.tariff import Entity, NoPrice, Slot

MADRID = ZoneInfo("Europe/Madrid")
NOW = datetime(2026, 1, 10, 20, 20, tzinfo=UTC)  # 21:20 in Madrid
HOUR = timedelta(hours=1)
# From 21:00 in Madrid.
EUROS = (0.31, 0.28, 0.12, -0.01, 0.15, 0.2, 0.05)
STARTS = [(NOW.replace(minute=0) + n * HOUR).astimezone(MADRID) for n in range(len(EUROS))]


def sensor(state, unit="EUR/kWh", age=timedelta(0), now=NOW, **attributes):
    return Entity(state, attributes | ({"unit_of_measurement": unit} if unit else {}), age, now)


def slots(*entities):
    return tariff.schedule(entities, "EUR/kWh", MADRID)


def price(entity):
    return tariff.price(entity, slots(entity), 2 * HOUR)


def rows(start, value, end=None, separator="T", late=timedelta(0)):
    return [
        {start: (at + late).isoformat(separator), value: euros}
        | ({end: (at + HOUR).isoformat()} if end else {})
        for at, euros in zip(STARTS, EUROS, strict=True)
    ]


@pytest.mark.parametrize(
    ("state", "unit", "cents"),
    [
        ("0.07", "EUR/kWh", "7"),
        ("0.30000000000000004", "€/kWh", "30"),
        ("-0.012", "EUR / kWh", "-1.2"),
        ("123.4", "EUR/MWh", "12.34"),
        ("-500", "€/MWh", "-50"),
        ("1e-04", "EUR/Wh", "10"),
        ("0.245", "GBP/kWh", "24.5"),
        ("1.5", "kr/kWh", "150"),
        ("0.3", "$/kWh", "30"),
        *(
            ("24.5", f"{name}/kWh", "24.5")
            for name in ("c", "ct", "Öre", "Øre", "ORE", "p", "GBp", "GBX", "snt")
        ),
    ],
)
def test_a_price_is_in_cents_for_a_kwh_whatever_its_unit(state, unit, cents):
    assert price(sensor(state, unit)) == Decimal(cents)


@pytest.mark.parametrize(
    "state", ["unavailable", "unknown", "", "nan", "-inf", "1e99", "0,12", "1_0", "٣", "None"]
)
def test_what_is_no_number_is_no_price(state):
    with pytest.raises(NoPrice):
        price(sensor(state))


@pytest.mark.parametrize("unit", [None, "EUR", "kWh", "EUR/m³", "EUR/mWh", "XYZ/kWh", "g/kWh", "Rp/kWh", 3])
def test_a_unit_is_never_guessed(unit):
    with pytest.raises(NoPrice, match="unit"):
        price(sensor("0.1", unit))


def test_an_old_price_is_stale_unless_its_schedule_vouches_for_it():
    listed = {"raw_today": rows("start", "value", "end")}
    assert price(sensor("0.1", age=2 * HOUR)) == 10
    assert price(sensor("0.31", age=9 * HOUR, **listed)) == 31
    with pytest.raises(NoPrice, match="stale"):
        price(sensor("0.1", age=2 * HOUR + timedelta(seconds=1)))
    with pytest.raises(NoPrice, match="moved on"):
        price(sensor("0.1", age=HOUR / 2, **listed))
    with pytest.raises(NoPrice, match="stale"):
        price(sensor("0.05", age=9 * HOUR, now=NOW + 8 * HOUR, **listed))


@pytest.mark.parametrize(
    ("cents", "kwh", "cost"), [("7", 1, 7), ("10", 1.1, 11), ("0.01", 0.1, 1), ("-9", 2, 0)]
)
def test_a_cost_is_rounded_up_and_never_negative(cents, kwh, cost):
    assert tariff.cost_cents(Decimal(cents), kwh) == cost


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(-50_000, 400_000), st.integers(1, 99_999))
def test_a_cost_is_the_least_whole_cents_that_cover_it(cents_mwh, wh):
    cost = tariff.cost_cents(price(sensor(str(cents_mwh / 100), "EUR/MWh")), wh / 1000)
    assert cost - 1 < max(0, Fraction(cents_mwh * wh, 10**6)) <= cost


NORD_POOL = rows("start", "value", "end")
SHAPES = {
    "Nord Pool": sensor("0.31", raw_today=NORD_POOL[:3], raw_tomorrow=NORD_POOL[3:]),
    "Energi Data Service": sensor("0.31", raw_today=rows("hour", "price"), raw_tomorrow=None),
    "ENTSO-e": sensor("0.2", prices=rows("time", "price", separator=" ")),
    "Octopus Energy": sensor(NOW.isoformat(), None, rates=rows("start", "value_inc_vat", "end")),
    "EPEX Spot": sensor("0.31", data=rows("start_time", "price_per_kwh", "end_time")),
    "Amber": sensor("0.31", forecasts=rows("start_time", "per_kwh", "end_time", late=timedelta(seconds=1))),
    "PVPC": sensor(
        "0.31",
        **{f"price_{'next_day_' * (at.hour < 21)}{at:%H}h": p for at, p in zip(STARTS, EUROS, strict=True)},
    ),
}


@pytest.mark.parametrize("integration", SHAPES)
def test_each_integrations_schedule_gives_the_same_window(integration):
    found = slots(SHAPES[integration])
    assert tariff.next_window(found, NOW, Decimal(15)) == Slot(STARTS[2], STARTS[5], Decimal(15))
    assert tariff.next_window(found, NOW, Decimal(-1)) == Slot(STARTS[3], STARTS[4], Decimal(-1))
    assert tariff.next_window(found, NOW, Decimal(-2)) is None


def test_a_window_does_not_span_a_gap_or_a_price_that_is_missing():
    quarters = [{"time": (STARTS[1] + n * HOUR / 4).isoformat(), "price": 0.1} for n in range(5)]
    for third in ([], [quarters[2] | {"price": None}], [quarters[2] | {"price": float("inf")}]):
        found = slots(sensor("1", prices=[*quarters[:2], *third, *quarters[3:]]))
        assert tariff.next_window(found, NOW, Decimal(15)) == Slot(STARTS[1], STARTS[1] + HOUR / 2, 10)


def test_rows_that_make_no_sense_are_left_out():
    start = STARTS[1].isoformat()
    junk = [
        None,
        3,
        [],
        {},
        {"start": start[:19], "value": 0},
        {"start": "0001-01-01T00:00+05:00", "value": 0},
    ]
    junk += [{"start": start, "value": True}, {"start": STARTS[2].isoformat(), "end": start, "value": 0}]
    assert (
        slots(sensor("1", raw_today=junk, data="text", price_25h=0), sensor("1", "W", rates=NORD_POOL)) == []
    )


def test_the_night_when_clocks_go_back_has_two_prices_for_two_oclock():
    midnight = datetime(2026, 10, 24, 22, tzinfo=UTC)
    found = slots(sensor("1", now=midnight, price_02h=0.3, price_02h_d=0.1, price_03h=0.2))
    assert [((slot.start - midnight) / HOUR, slot.cents_kwh) for slot in found] == [(2, 30), (3, 10), (4, 20)]


def test_a_time_of_day_comes_twice_when_clocks_go_back_and_not_when_they_go_forward():
    second_two = datetime(2026, 10, 25, 1, tzinfo=UTC)
    assert tariff.next_time(time(2, 30), second_two - HOUR, MADRID) == second_two - HOUR / 2
    assert tariff.next_time(time(2, 30), second_two, MADRID) == second_two + HOUR / 2
    spring = datetime(2026, 3, 29, 0, tzinfo=UTC)
    assert tariff.next_time(time(2, 30), spring, MADRID) == spring + 24.5 * HOUR


def test_hours_with_no_date_are_not_taken_for_those_of_a_later_day():
    found = slots(sensor("0.1", age=24 * HOUR, price_21h=0.1, price_23h=0.1))
    assert found[-1].end < NOW


def test_a_time_of_day_is_the_next_one_on_the_houses_clocks():
    now = NOW.replace(second=30)
    assert tariff.next_time(time(21, 20), now, MADRID) == NOW
    assert tariff.next_time(time(21, 19), now, MADRID) == NOW + timedelta(hours=23, minutes=59)
