"""The fuzz targets accept their seeds, refuse a truncated one, and can fail. None of this needs atheris."""

import pytest

from campaigns.fuzz import documents, wire
from robotd.bus import packets


@pytest.mark.parametrize(
    "name", ["replies", "config", "grant", "calibration", "description", "state", "body"]
)
def test_seeds_are_accepted_and_their_stumps_are_not(name, tmp_path):
    target = getattr(wire if name == "replies" else documents, name)(tmp_path)
    assert target.seeds and all(map(target.check, target.seeds))
    assert not any(target.check(seed[:7]) for seed in target.seeds)


def test_a_parser_that_trusts_a_bad_checksum_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(packets, "sum", lambda _: 0xFF, raising=False)
    with pytest.raises(AssertionError, match="without a valid checksum"):
        wire.replies(tmp_path).check(b"\x03\x00" + b"\x00\xff\xff\x03\x04\x00\x00\x08\xf1")
