"""The demos of authority, and a slice of the kill campaign."""

import pytest

from campaigns import kills
from sim import demos

pytestmark = pytest.mark.realtime


@pytest.mark.parametrize("name", ["grants", "referee"])
def test_the_demo_holds(name, capsys):
    assert demos.run(name) == 0, capsys.readouterr().out


def test_kills_during_writes_lose_nothing_that_was_acknowledged(tmp_path):
    ledger = kills.run(tmp_path, 4, seed=1)
    assert ledger.losses == []
    assert ledger.revoked and ledger.outcomes and ledger.in_flight
