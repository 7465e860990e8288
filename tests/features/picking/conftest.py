import pytest

from sim.harness.vision import serving


@pytest.fixture(scope="module")
def colour_url(gl):
    with serving("colour") as url:
        yield url
