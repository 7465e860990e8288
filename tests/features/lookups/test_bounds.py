"""What oversteps is refused, with the cause. Nothing is resolved or connected to."""

import tomllib
from types import SimpleNamespace

import pytest

from robotd.common import files
from robotd.common.errors import Refusal, SetupError
from robotd.config.tables import Source
from robotd.features.lookups.bounds import Bounds
from robotd.features.lookups.format import parse
from robotd.features.lookups.request import fill
from robotd.features.lookups.settings import Keys, LookupSettings, Origin, read
from robotd.features.lookups.shipped import CATALOGUE, adapted
from tests.features.lookups.kit import SETTINGS, TIDE, tide

URL = "https://tides.example.org/v1/harbours/{harbour}"
OWN = "93.184.216.7"


def bounds(text=SETTINGS):
    settings = files.convert(tomllib.loads(text)["lookups"], LookupSettings, "config")
    source = Source(SimpleNamespace(path="robotd.toml"), "config", [])
    return Bounds(read(Keys(settings), source)["lookups"], 8900, lambda it: str(it) == OWN)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("version = 1", 'version = 1\neffect = "actuate"', "can only inform"),
        ("version = 1", 'version = 1\neffect = "sense"', "can only inform"),
        ("version = 1", 'version = 1\nsteps = [{skill = "observe"}]', "unknown key `steps`"),
        ("version = 1", 'version = 1\nbuiltin = "units"', "has no `hosts`"),
        ("version = 1", "version = 2", "`version`"),
        ("version = 1", "version = 1\n#" + "x" * 9000, "8 KiB"),
        (URL, "https://{harbour}.example.org/", "change its scheme, host or port"),
        (URL, "https://tides.example.org{harbour}", "change its scheme, host or port"),
        (URL, "https://tides.example.org:{days}/{harbour}", "change its scheme, host or port"),
        (URL, "{harbour}://tides.example.org/", "change its scheme, host or port"),
        (URL, "https://other.example.org/{harbour}", "does not list"),
        (URL, "https://tides.example.org:444/{harbour}", "does not list"),
        (URL, "https://tides.example.org@other.example.org/{harbour}", "no user"),
        (URL, "file://tides.example.org/{harbour}", "must begin like"),
        (URL, f"{URL}?a=1", "request.query"),
        *[
            ("/v1/", f"/{part}/", "could lead to another")
            for part in ("..", "%2E%2e", "..;", "", "a%2fb", "a b")
        ],
        ('["tides.example.org"]', '["tides.example.org", "*.example.org"]', "wildcard"),
        *[
            ("tides.example.org", host, "plain name")
            for host in ("2130706433", "0x7f.0x1", "127.1", "010.0.0.1")
        ],
        ("[request]", '[request]\nheaders = {Accept = "{harbour}"}', "change a header"),
        ("[request]", '[request]\nheaders = {Accept = "a\\r\\nHost: b"}', "one short line"),
        ("[request]", '[request]\nheaders = {Host = "other.example.org"}', "not a lookup's to set"),
        ("[request]", '[request]\nmethod = "DELETE"', '"GET" or "POST"'),
        ("[request]", "[request]\nbody = {a = 1}", "go together"),
        ("[request]", "[request]\ntimeout_s = 600", "timeout_s"),
        ("units =", '"{harbour}" =', "choose a key"),
        ("{days}", "{secret}", "no parameter"),
        ('"{days}"', "1", "used nowhere"),
        ('"Its code."', '"Its code.", optional = true', "Give it a default"),
        ('"integer", min = 1, max = 7, default = 1', '"string", default = ""', "default is blank"),
        ("highs.0.time", "highs..time", "with dots"),
        ('type = "number"', 'type = "number", times = "harbour"', "names a number"),
    ],
    ids=lambda it: it[-24:],
)
def test_a_file_that_oversteps(old, new, said):
    with pytest.raises(SetupError, match=said):
        parse(TIDE.replace(old, new))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (tide("http://localhost:8900"), "robotd itself"),
        (tide("https://localhost"), 'add "127.0.0.1:443"'),
        (tide("http://192.168.1.20:80"), "private network"),
        (tide("http://tides.example.org"), "not encrypted"),
        (TIDE.replace('.org"]', '.org", "10.0.0.1"]'), "private network"),
        (tide("https://tides.example.org", 'secret = "other"'), "no secret `other`"),
        (tide("https://tides.example.org", 'secret = "home_assistant"'), "may not be sent"),
        (tide("http://192.168.1.20:8123", 'secret = "home_assistant"'), "may not be sent"),
        (
            tide("http://192.168.1.20:8123", 'secret = "home_assistant"').replace("v1", "api/calendarsx"),
            "not be",
        ),
    ],
    ids=range(9),
)
def test_a_file_that_the_config_does_not_allow(text, said):
    assert said in bounds().overstep(parse(text))


def test_the_manuals_config_allows_its_lookups():
    calendar = adapted(CATALOGUE["calendar"].read_text(), "http://192.168.1.20:8123", None)
    for text in (TIDE, calendar, CATALOGUE["translate"].read_text()):
        assert bounds().overstep(parse(text)) is None


def test_only_public_addresses_pass_unless_the_owner_names_address_and_port():
    fault, web = bounds().fault, Origin("https", "a.example.org", 443)
    private = (
        "127.8.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.20 169.254.1.1 100.64.0.1 198.18.0.1 224.0.0.1 "
    )
    private += (
        "255.255.255.255 192.0.0.8 ::1 :: fe80::1%eth0 fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 "
    )
    private += f"64:ff9b::10.0.0.1 2002:a00:1:: 2001::1 {OWN} ::ffff:{OWN}"
    assert [it for it in private.split() if "private network" not in (fault(web, it) or "")] == []
    public = "93.184.216.34 ::ffff:93.184.216.34 64:ff9b::93.184.216.34 2606:2800:220:1::1"
    assert [it for it in public.split() if fault(web, it)] == []
    assert "not encrypted" in fault(Origin("http", "a.example.org", 80), "93.184.216.34")
    home = Origin("http", "home.local", 8123)
    assert fault(home, "192.168.1.20") is None and fault(home, "192.168.1.21")
    for address in ("127.0.0.1", "0.0.0.0", OWN):
        allowing = bounds(f'[lookups]\nallow = ["{address}:8900"]')
        assert "robotd itself" in allowing.fault(Origin("http", "a.example.org", 8900), address)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("127.0.0.1:5000", "127.0.0.1", "an address and a port"),
        ("127.0.0.1:5000", "nas.local:5000", "an address and a port"),
        ("http://192.168.1.20:8123/api", "192.168.1.20/api", "start of a URL"),
        ('header = "Authorization"', "", "one of `header`"),
    ],
)
def test_a_bad_config(old, new, said):
    with pytest.raises(SetupError, match=said):
        bounds(SETTINGS.replace(old, new))


def test_an_argument_stays_one_value():
    request = parse(TIDE).request
    for text in (
        "..",
        ".",
        "",
        " ",
        "a/b",
        "a\\b",
        "%2e%2e",
        "..;",
        "a?b",
        "a#b",
        "a\r\n",
        "\uff0e\uff0e",
        "x" * 2001,
    ):
        with pytest.raises(Refusal, match="`harbour`"):
            fill(request, {"harbour": text, "days": 1})
    filled = fill(request, {"harbour": "@é {days}", "days": "1&units=x#"})
    assert filled[1:3] == ("/v1/harbours/%40%C3%A9%20%7Bdays%7D", "days=1%26units%3Dx%23&units=metric")
