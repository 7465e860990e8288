"""Which GPIO chip is the header's, when the config does not say."""

import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from robotd.config.model import Gpio
from robotd.guardian import gpio

BOARD = "gpio-brcmstb@107d508500"


@pytest.mark.parametrize(
    ("model", "labels", "possible"),
    [
        ("Raspberry Pi 5", [BOARD, BOARD, "pinctrl-rp1"], [2]),
        ("Raspberry Pi 4 Model B", ["pinctrl-bcm2711", "raspberrypi-exp-gpio"], [0]),
        ("Raspberry Pi 5", [BOARD, BOARD], [0, 1]),
        ("Another board", [BOARD, "pinctrl-rp1"], [0]),
    ],
)
def test_it_is_found_by_its_label(tmp_path, monkeypatch, model, labels, possible):
    def chip(path):
        return nullcontext(SimpleNamespace(get_info=lambda: SimpleNamespace(label=Path(path).read_text())))

    (tmp_path / "model").write_text(f"{model}\0")
    for number, label in enumerate(labels):
        (tmp_path / f"gpiochip{number}").write_text(label)
    monkeypatch.setattr(gpio, "DEV", tmp_path)
    monkeypatch.setattr(gpio, "MODEL", tmp_path / "model")
    monkeypatch.setitem(sys.modules, "gpiod", SimpleNamespace(Chip=chip))
    assert sorted(gpio.possible_chips(Gpio().chip)) == [str(tmp_path / f"gpiochip{n}") for n in possible]
