import os
import subprocess
import sys
from pathlib import Path

import pytest

FAILS = """
import pathlib, subprocess, sys

def test_it():
    if {processes}:
        subprocess.run([sys.executable, "-c", "sum(range(3_000_000))"])
    with pathlib.Path("runs").open("a") as runs:
        runs.write("x")
    assert len(pathlib.Path("runs").read_text()) > {failures}
"""


@pytest.mark.parametrize(
    ("processes", "failures", "runs", "status"), [(True, 1, 2, 0), (True, 2, 2, 1), (False, 1, 1, 1)]
)
def test_only_a_test_that_ran_processes_gets_one_more_run(tmp_path, processes, failures, runs, status):
    (tmp_path / "test_it.py").write_text(FAILS.format(processes=processes, failures=failures))
    (tmp_path / "conftest.py").write_text(Path(__file__).with_name("again_alone.py").read_text())
    command = [sys.executable, "-m", "pytest", "--again-alone", *["-pxdist.plugin", "-n1"] * (status == 0)]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, len((tmp_path / "runs").read_text())) == (status, runs), done.stdout
    assert "1 failed" in done.stdout
