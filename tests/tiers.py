"""Sorts the tests into tiers by their markers and fixtures. `--tier` runs one of them.

The Makefile runs the tiers one after another, so that a robot which moves in real time never waits
for a core behind a test that computes.
"""

import re
import sys

import pytest

from sim.process import SimProcess

MARKERS = {
    "smoke": "one of the few stops on real processes that `make test` runs",
    "realtime": "starts the simulator's process or the daemon, or keeps a real deadline",
    "heavy": "needs PyTorch, a model or a system package, or computes for long",
}
TIERS = {
    "quick": set(),
    "smoke": {"smoke"},
    "heavy": {"heavy"},
    "realtime": {"realtime"},
    "realtime-heavy": {"realtime", "heavy"},
}
FIXTURES = {
    "realtime": {"browser", "container", "daemon", "idle", "launch", "loopback", "shared_daemon"},
    "heavy": {"browser", "gl", "kokoro", "piper", "systemd_analyze", "whisper"},
}
# `make test` does not install these. They are hidden from it, so that it gives one verdict everywhere.
HEAVY_MODULES = (
    "faster_whisper",
    "huggingface_hub",
    "kokoro_onnx",
    "openai",
    "piper",
    "playwright",
    "sounddevice",
    "stable_baselines3",
    "torch",
    "transformers",
)


def pytest_addoption(parser):
    parser.addoption("--tier", choices=TIERS, help="run only this tier of the tests")


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.option.tier in ("quick", "smoke"):
        sys.modules.update(dict.fromkeys(HEAVY_MODULES))


def pytest_ignore_collect(collection_path, config):
    """A file whose `pytestmark` puts all of it in another tier is not even imported."""
    tier = config.option.tier
    if tier is None or not collection_path.match("test_*.py"):
        return None
    text = collection_path.read_text()
    if tier == "smoke":
        return "mark.smoke" not in text or None
    line = re.search(r"^pytestmark = (\[[^]]*|.*)", text, re.MULTILINE)
    marked = {name for name in MARKERS if line and f"mark.{name}" in line[1]}
    return bool(marked - TIERS[tier]) or None


def marks(item):
    found = {mark.name for mark in item.iter_markers()} & MARKERS.keys()
    return {"smoke"} if "smoke" in found else found


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        for name, fixtures in FIXTURES.items():
            if fixtures.intersection(item.fixturenames):
                item.add_marker(name)
    if tier := config.option.tier:
        config.hook.pytest_deselected(items=[item for item in items if marks(item) != TIERS[tier]])
        items[:] = [item for item in items if marks(item) == TIERS[tier]]
    # A file that asks for more time starts first, or the run would end with one worker still at it.
    longest = {item.path for item in items if item.get_closest_marker("timeout")}
    items.sort(key=lambda item: item.path not in longest)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Every daemon needs a simulator, so this finds each test that lacks its marker."""

    def refuse(*_):
        pytest.fail("This test starts the simulator's process. Mark it with `pytest.mark.realtime`.")

    with pytest.MonkeyPatch.context() as patch:
        if not marks(item) & {"realtime", "smoke"}:
            patch.setattr(SimProcess, "__enter__", refuse)
        return (yield)
