"""What the doctor says of the computer, and when it says that it cannot tell."""

import itertools
import time

import pytest

from robotd.setup import host


def lay(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")


def test_a_pi_without_a_supply_sensor_is_not_called_good(tmp_path):
    lay(tmp_path, {"firmware/devicetree/base/model": "Raspberry Pi 5"})
    (finding,) = host.power_findings(tmp_path)
    assert (finding.level, "cannot be told" in finding.cause) == ("note", True)


@pytest.mark.parametrize(
    ("said", "level"), [("Power save: on", "warn"), ("Power save: off", "ok"), ("", "note")]
)
def test_wifi_power_saving(tmp_path, monkeypatch, said, level):
    links = {"class/net/wlan0/operstate": "up", "class/net/wlan1/operstate": "down"}
    lay(
        tmp_path,
        links | {f"class/net/wlan{n}/wireless/x": "" for n in (0, 1)} | {"iw": f"#!/bin/sh\necho {said}"},
    )
    (tmp_path / "iw").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [each.level for each in host.wifi_findings(tmp_path)] == [level]


@pytest.mark.parametrize(("sync_s", "level"), [(0.004, "ok"), (0.2, "warn")])
def test_the_cards_fsync_is_timed_and_nothing_is_left(tmp_path, monkeypatch, sync_s, level):
    monkeypatch.setattr(time, "monotonic", itertools.count(0, sync_s).__next__)
    finding = host.sync_finding(tmp_path / "state")
    assert (finding.level, f"{sync_s * 1000:.1f} ms" in finding.cause) == (level, True)
    assert not list(tmp_path.iterdir())
