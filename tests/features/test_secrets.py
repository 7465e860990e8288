"""The features' clients keep their secrets off the network, as the Python client does."""

import asyncio
import tomllib
from contextlib import closing, suppress

import pytest

from robotd.client import RobotError
from robotd.common import files
from robotd.common.errors import Refusal, SetupError
from robotd.common.remote_service import RemoteService
from robotd.driver import Refused
from robotd.features.cameras.settings import CameraTable, camera_warnings, load_cameras
from robotd.features.cameras.sources import SourceError, Stream
from robotd.features.cameras.vision_client import VisionClient
from robotd.features.drivers.integrate.sdk import read_sdk
from robotd.features.drivers.shipped.home_assistant.hub import Hub
from robotd.features.drivers.shipped.mcp_device.driver import _Server
from robotd.features.fleet import protocol
from robotd.features.fleet.client import ArbiterClient
from robotd.features.fleet.settings import FleetSettings
from robotd.features.lookups.bounds import Bounds
from robotd.features.lookups.format import parse
from robotd.features.lookups.settings import LookupSettings
from robotd.features.lookups.shipped import CATALOGUE, adapted
from robotd.features.voice.messages import VoiceError
from robotd.features.voice.remote import SpeechClient
from robotd.features.voice.settings import Speaking
from tests.client import test_secrets as core
from tests.client.test_secrets import SECRET
from tests.trail.kit import ROBOT

pytestmark = pytest.mark.usefixtures("no_other_computer")


def vision(url, _, **choice):
    async def ask():
        async with VisionClient(RemoteService((url,), **choice)) as service:
            await service.detect(SECRET.encode(), ["cup"])

    asyncio.run(ask())


def fleet(url, _, **choice):
    async def ask():
        arbiter = ArbiterClient(FleetSettings(url, "red", **choice))
        try:
            await arbiter.call(
                "fleet/release", protocol.ReleaseParams(secret=SECRET, id="a"), protocol.Released
            )
        finally:
            await arbiter.close()

    asyncio.run(ask())


def voice(url, token_file, **choice):
    SpeechClient(Speaking("openai", url=url, token_file=token_file, **choice), 5)("Hello.")


def home_assistant(url, _, **choice):
    Hub(url, SECRET, **choice).zone()


def mcp_device(url, _, **choice):
    with closing(_Server({"url": url, "token": SECRET, **choice})) as server:
        server.tools()


@pytest.fixture(params=(vision, fleet, voice, home_assistant, mcp_device))
def call(request, tmp_path):
    return core.caller(request.param, tmp_path, (RobotError, Refusal, Refused, VoiceError, ConnectionError))


test_a_secret_crosses_the_network_in_the_clear_only_by_choice = (
    core.test_a_secret_crosses_the_network_in_the_clear_only_by_choice
)
test_a_made_certificate_is_trusted_by_its_fingerprint_and_no_other_is = (
    core.test_a_made_certificate_is_trusted_by_its_fingerprint_and_no_other_is
)
test_neither_a_proxy_nor_a_redirect_gets_the_secret = core.test_neither_a_proxy_nor_a_redirect_gets_the_secret


def test_a_lookups_secret_goes_in_the_clear_only_by_choice():
    table = """allow = ["192.168.1.20:8123"]
        [secrets.home_assistant]
        file = "token"
        send_to = ["http://192.168.1.20:8123/"]
        header = "Authorization"
    """
    calendar = parse(adapted(CATALOGUE["calendar"].read_text(), "http://192.168.1.20:8123", None))

    def fault(text):
        settings = files.convert(tomllib.loads(text), LookupSettings, "config")
        return Bounds(settings, 8900, lambda _: False).overstep(calendar)

    assert "not encrypted" in (fault(table) or "")
    assert fault(f'{table}network = "http"') is None


def test_a_download_with_a_key_in_its_query_is_not_made_in_the_clear(spy):
    server = spy()
    with suppress(SetupError):
        read_sdk(f"{server.url}/sdk.zip?key={SECRET}")
    assert server.heard == []


@pytest.mark.parametrize(
    ("address", "choice", "asked"),
    [
        (f"hub.test:{{}}/video?user=me&pwd={SECRET}", {}, False),
        (f"hub.test:{{}}/video?action=stream&key={SECRET}", {}, False),
        (f"hub.test:{{}}/video?pwd={SECRET}", {"network": "http"}, True),
        (f"127.0.0.1:{{}}/video?pwd={SECRET}", {}, True),
        ("hub.test:{}/video", {}, True),
        ("hub.test:{}/?action=stream", {}, True),
    ],
)
def test_a_cameras_password_goes_in_the_clear_only_by_choice(spy, address, choice, asked):
    server = spy()
    table = CameraTable(f"http://{address.format(server.port)}", **choice)
    cameras = load_cameras({"head": table}, ROBOT, None, "config")
    with pytest.raises(SourceError) as failed:  # a spy has no pictures
        Stream(cameras["head"])
    assert bool(server.heard) == asked
    for said in (str(failed.value), "".join(camera_warnings(cameras))):
        assert ('`network = "http"`' in said) != asked and SECRET not in said
