"""Each shipped lookup sends what its provider documents, and reads the documented reply. None is live."""

import pytest

from robotd import __version__
from robotd.common.errors import Refusal
from robotd.envelope.grant import Grant
from robotd.features.lookups.format import parse
from robotd.features.lookups.settings import Secret
from robotd.features.lookups.shipped import CATALOGUE, adapted
from robotd.features.lookups.units import convert
from robotd.gateway.catalog import built_in, unknown_skills
from tests.features.lookups.kit import MANUAL, SECRET, Bench, Provider

PLACE = {"place_id": 7, "lat": "51.4779", "lon": "-0.0015", "display_name": "Observatory, Greenwich"}
WEEK = {"start": "2030-05-01T00:00:00+02:00", "end": "2030-05-08T00:00:00+02:00"}
FORECAST = {
    "current": "temperature_2m,relative_humidity_2m,weather_code,wind_speed_10m",
    "daily": "temperature_2m_max,temperature_2m_min,precipitation_sum,precipitation_probability_max",
    "wind_speed_unit": "ms",
    "timezone": "auto",
    "forecast_days": "1",
}
NOW = {"time": "2030-05-01T09:15", "temperature_2m": -2.5, "relative_humidity_2m": 81}
TODAY = {"temperature_2m_max": [1.5], "temperature_2m_min": [-6], "precipitation_probability_max": [None]}
PRICE = {"price": 3.49, "currency": "EUR", "date": "2030-04-30"}

# The arguments; the path, and the query or body, that must come; the provider's reply; the result.
CASES = {
    "geocode": (
        {"query": "Café & Co #1, 東京"},
        ("/search", {"q": "Café & Co #1, 東京", "format": "jsonv2", "limit": "3"}),
        [PLACE],
        [{"address": "Observatory, Greenwich", "latitude": 51.4779, "longitude": -0.0015}],
    ),
    "reverse_geocode": (
        {"latitude": 50, "longitude": -0.00001, "language": "de"},
        ("/reverse", {"lat": "50", "lon": "-0.00001", "format": "jsonv2", "accept-language": "de"}),
        PLACE | {"address": {"village": "Greenwich", "country": "England"}},
        {"address": "Observatory, Greenwich", "town": "Greenwich", "postcode": None, "country": "England"},
    ),
    "route_time": (
        {"from_latitude": 52.5, "from_longitude": 13.4, "to_latitude": 48.1, "to_longitude": -1.7},
        ("/route/v1/driving/13.4,52.5;-1.7,48.1", {"overview": "false", "radiuses": "5000;5000"}),
        {"code": "Ok", "waypoints": [], "routes": [{"duration": 47012.4, "distance": 1402311, "legs": []}]},
        {"duration_s": 47012.4, "distance_m": 1402311},
    ),
    "weather": (
        {"latitude": 60.2, "longitude": 24.9},
        ("/v1/forecast", {"latitude": "60.2", "longitude": "24.9", **FORECAST}),
        {
            "current": NOW | {"weather_code": 71, "wind_speed_10m": 4.1},
            "daily": TODAY | {"precipitation_sum": [0.2]},
        },
        {
            "local_time": "2030-05-01T09:15",
            "conditions": "light snow",
            "temperature_c": -2.5,
            "humidity_percent": 81,
            "precipitation_mm": 0.2,
            "wind_mps": 4.1,
            "high_c": 1.5,
            "low_c": -6,
            "precipitation_chance_percent": None,
        },
    ),
    "currency": (
        {"amount": 3, "source": "EUR", "target": "USD"},
        ("/v2/rate/EUR/USD", {}),
        {"date": "2030-04-30", "base": "EUR", "quote": "USD", "rate": 1.1},
        {"amount": 3.3, "currency": "USD", "rate": 1.1, "date": "2030-04-30"},
    ),
    "price": (
        {"barcode": "0012345000011"},
        ("/api/v1/prices", {"product_code": "0012345000011", "order_by": "-date", "size": "5"}),
        {
            "items": [
                PRICE
                | {"product_code": "0012345000011", "product": {"product_name": "Eggs"}, "location": None}
            ],
            "page": 1,
            "pages": 1,
            "size": 5,
            "total": 1,
        },
        [PRICE | {"barcode": "0012345000011", "product": "Eggs", "shop": None, "town": None}],
    ),
    "search": (
        {"query": "servo"},
        ("/w/rest.php/v1/search/page", {"q": "servo", "limit": "5"}),
        {"pages": [{"id": 1, "key": "Servo", "title": "Servo", "excerpt": "A motor", "description": None}]},
        [{"title": "Servo", "description": None, "excerpt": "A motor"}],
    ),
    "translate": (
        {"text": 'Dis "{target}"\n', "target": "en"},
        ("/translate", {"q": 'Dis "{target}"\n', "source": "auto", "target": "en", "format": "text"}),
        {"detectedLanguage": {"confidence": 90.0, "language": "fr"}, "translatedText": 'Say "{target}"\n'},
        {"text": 'Say "{target}"\n', "detected_language": "fr"},
    ),
    "calendar": (
        {"calendar": "family", **WEEK},
        ("/api/calendars/calendar.family", WEEK),
        [
            {"summary": "Bins", "start": {"date": "2030-05-02"}, "end": {"date": "2030-05-03"}},
            {"summary": "Trip", "location": "Sea", **{key: {"dateTime": at} for key, at in WEEK.items()}},
        ],
        [
            {"summary": "Bins", "start": "2030-05-02", "end": "2030-05-03", "location": None},
            {"summary": "Trip", "location": "Sea", **WEEK},
        ],
    ),
}


@pytest.mark.parametrize("name", sorted(CATALOGUE.keys() - {"convert_units"}))
def test_the_request_and_the_result(name, tmp_path):
    arguments, (path, sent), reply, result = CASES[name]
    (tmp_path / "key").write_text(f"{SECRET}\n")
    with Provider(reply) as provider:
        key = Secret(
            str(tmp_path / "key"), (f"{provider.url}/api/calendars/",), "Authorization", prefix="Bearer "
        )
        bench = Bench(provider, contact="owner@example.org", secrets={"home_assistant": key})
        text = adapted(CATALOGUE[name].read_text(), provider.url, None)
        assert bench.bounds.overstep(parse(text)) is None
        assert bench(text, **arguments) == result
    [seen] = provider.seen
    method, query, body = ("POST", {}, sent) if name == "translate" else ("GET", sent, None)
    assert (seen.method, seen.path, seen.query, seen.body) == (method, path, query, body)
    assert seen.headers["Content-Type"] == (body and "application/json")
    assert seen.headers["User-Agent"] == f"robotd/{__version__} (owner@example.org)"
    assert seen.headers["Authorization"] == (f"Bearer {SECRET}" if name == "calendar" else None)


@pytest.mark.parametrize(
    ("name", "status", "reply", "said"),
    [
        ("reverse_geocode", 200, {"error": "Unable to geocode"}, "Unable to geocode"),
        ("route_time", 400, {"code": "NoRoute", "message": "Impossible route"}, "Impossible route"),
        ("weather", 400, {"error": True, "reason": "Cannot initialize"}, "Cannot initialize"),
        ("search", 429, b"<html>", "status 429"),
    ],
)
def test_a_providers_refusal_is_no_answer(name, status, reply, said):
    with Provider((status, {}, reply)) as provider:
        refusal = Bench(provider)(adapted(CATALOGUE[name].read_text(), provider.url, None), **CASES[name][0])
    assert refusal.code == "lookup.failed" and said in refusal.detail


def test_a_blank_barcode_is_not_sent_since_every_products_prices_would_come_back():
    with Provider(CASES["price"][2]) as provider:
        refusal = Bench(provider)(adapted(CATALOGUE["price"].read_text(), provider.url, None), barcode=" ")
    assert (refusal.code, provider.seen) == ("lookup.argument", [])


def test_a_grant_may_name_the_catalogue_before_it_is_installed():
    [warning] = unknown_skills(built_in(), Grant("mine", frozenset({*CATALOGUE, "wether"})))
    assert warning.endswith("Did you mean `weather`?")


def test_nominatim_is_asked_once_a_second_in_all_and_never_the_same_thing_in_a_day():
    with Provider([], PLACE, []) as provider:
        bench = Bench(provider)
        there, back = (
            adapted(CATALOGUE[it].read_text(), provider.url, None) for it in ("geocode", "reverse_geocode")
        )
        assert bench(there, query="Nowhere") == bench(there, query="Nowhere") == []
        bench(back, latitude=0, longitude=0)
        bench(there, query="Elsewhere")
        bench.now_s += 86400
        bench(there, query="Nowhere")
    assert [at_s for _, at_s in bench.paid] == [100, 101, 102, 86502]


def test_each_is_in_the_manual_and_only_those_at_home_need_allowing():
    lookups = {name: parse(path.read_text()) for name, path in CATALOGUE.items()}
    assert all(it.name == name and f"| `{name}` |" in MANUAL for name, it in lookups.items())
    assert [name for name, it in lookups.items() if Bench().bounds.overstep(it)] == ["calendar", "translate"]


@pytest.mark.parametrize(
    ("value", "source", "target", "result"),
    [
        *[(100, "C", "F", 212), (-40, "°F", "degrees Celsius", -40), (0, "K", "℃", -273.15)],
        *[(32, "degF", "kelvin", 273.15), (10, "delta_C", "delta_F", 18), (-5, "K", "delta_C", -5)],
        *[(1, "mi", "km", 1.609344), (6, "Feet", "inches", 72), (1, "stone", "kilograms", 6.35029318)],
        *[(36, "km/h", "m/s", 10), (60, "miles per hour", "kph", 96.56064), (1, "acre", "m²", 4046.8564224)],
        *[(1, "US gallon", "mL", 3785.411784), (1, "uk_pint", "litres", 0.56826125), (1, "ms", "s", 0.001)],
        *[(1, "cubic foot", "in^3", 1728), (1, "kWh", "MJ", 3.6), (1, "MW", "mW", 1e9), (1, "min", "s", 60)],
        *[(15, "kWh/100 km", "Wh/km", 150), (1, "atm", "hPa", 1013.25), (1, "hp", "W", 745.69987158227)],
        *[
            (180, "degrees", "rad", 3.14159265358979),
            (30, "kgf*cm", "Nm", 2.941995),
            (60, "rpm", "deg/s", 360),
        ],
        *[(1, "psi", "kPa", 6.89475729316836), (2000, "mAh", "A*s", 7200), (1, "kcal", "J", 4184)],
        *[(1, "BTU", "J", 1055.05585262), (1, "mmHg", "Pa", 133.322387415), (1, "st", "lbs", 14)],
    ],
)
def test_units(value, source, target, result):
    assert convert(value, source, target) == result


@pytest.mark.parametrize(
    ("value", "source", "target", "said"),
    [
        (1, "kg", "m", "`kg` is mass, and `m` is length"),
        (1, "kW", "kWh", "cannot be given"),
        (1, "C", "J", "is temperature"),
        (-274, "C", "F", "absolute zero"),
        (-1, "K", "C", "absolute zero"),
        (10, "C", "delta_F", "difference"),
        (1, "C/min", "K/s", "delta_C"),
        (1, "gallons", "L", "`us_gallon` or `uk_gallon`"),
        (1, "fl oz", "L", "`us_fl_oz` or"),
        (1, "kwh", "J", "`kWh`"),
        (500, "Calories", "kJ", "`kcal` for food"),
        (1, "GWh4*GWh4*GWh4*GWh4", "nJ4*nJ4*nJ4*nJ4", "too large"),
        *[(1, text, "m", "no unit") for text in ("", "m/", "m^9", "m/0s", "2", "9^9^9^9", "kWs", "kft")],
        (60, "rpm", "s^-1", "cannot be given"),
        (1, "cup", "mL", "`us_cup`"),
        (1, "m*m*m*m*m", "m", "over 4 parts"),
    ],
)
def test_units_that_cannot_be_converted(value, source, target, said):
    with pytest.raises(Refusal, match=said):
        convert(value, source, target)
