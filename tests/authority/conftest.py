import pytest

from tests.authority.desk import Desk


@pytest.fixture
def desk(tmp_path):
    with Desk(tmp_path) as made:
        yield made
