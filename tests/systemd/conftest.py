import os
import shutil
import subprocess

import pytest

from tests.systemd.container import REPO, Container


def _need(tool, *packages):
    if not shutil.which(tool) and os.geteuid() == 0:
        subprocess.run([REPO / "image-build/need.sh", *packages], check=False)
    if not shutil.which(tool):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {tool}, from {' and '.join(packages)}")


@pytest.fixture(scope="session")
def systemd_analyze():
    _need("systemd-analyze", "systemd")


@pytest.fixture(scope="session")
def nspawn():
    if os.geteuid() != 0:
        pytest.skip("systemd-nspawn needs root")
    _need("systemd-nspawn", "systemd-container")


@pytest.fixture(scope="module")
def container(nspawn, tmp_path_factory):
    with Container(tmp_path_factory.mktemp("container")) as booted:
        yield booted
