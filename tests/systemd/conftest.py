import os
import shutil

import pytest

from tests.systemd.container import Container


def _need(tool):
    if not shutil.which(tool):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {tool}: run `make systemd` as root")


@pytest.fixture(scope="session")
def systemd_analyze():
    _need("systemd-analyze")


@pytest.fixture(scope="session")
def nspawn():
    if os.geteuid() != 0:
        pytest.skip("systemd-nspawn needs root")
    _need("systemd-nspawn")


@pytest.fixture(scope="module")
def container(nspawn, tmp_path_factory):
    with Container(tmp_path_factory.mktemp("container")) as booted:
        yield booted
