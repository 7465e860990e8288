"""Against a responder of the test's own, on loopback alone."""

import json

import pytest
from zeroconf import ServiceInfo, Zeroconf

from robotd.cli.discover import SERVICE
from tests.guardian.service.rigs import robotd

pytestmark = pytest.mark.realtime

LOOPBACK = "127.0.0.1"


def discover(*flags):
    return robotd("discover", "--interface", LOOPBACK, *flags)


def test_it_lists_robots_and_nothing_else_and_shows_names_as_text():
    name = "robotd on \u202ekitchen"
    with Zeroconf(interfaces=[LOOPBACK]) as responder:
        for kind, port in ((SERVICE, 8901), ("_other._tcp.local.", 80)):
            record = ServiceInfo(
                kind, f"{name}.{kind}", port, server="kitchen.local.", parsed_addresses=[LOOPBACK]
            )
            responder.register_service(record, cooperating_responders=True)
        status, said = discover("--json", "--wait", 3)
        assert status == 0
        assert json.loads(said) == {
            "robots": [{"name": name, "host": "kitchen.local", "port": 8901, "addresses": [LOOPBACK]}]
        }
        assert discover("--wait", 3) == (0, "kitchen.local:8901 127.0.0.1 robotd on \\u202ekitchen")
    status, said = discover("--wait", 0.3)
    assert (status, "No robot answered" in said) == (1, True)


def test_bad_options_are_explained():
    assert discover("--wait", "nan")[0] == 2
    status, said = robotd("discover", "--interface", "wlan0")
    assert (status, "an address of this computer" in said) == (2, True)
