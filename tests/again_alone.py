"""`--again-alone`: a robot that runs in real time rightly stops when another test takes its core.

So up to three failed tests that ran other processes get one more run, with the machine to themselves. Their
first failures are still printed. A test that runs in one process has no such excuse.
"""

import os
import subprocess
import sys

import psutil
import pytest

MOST = 3
_children_s = 0.0


def pytest_addoption(parser):
    parser.addoption("--again-alone", action="store_true", help=__doc__.partition("\n")[0])


def pytest_runtest_logstart():
    global _children_s
    _children_s = os.times().children_user


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.ran_processes = os.times().children_user > _children_s or bool(psutil.Process().children())
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session, exitstatus):
    yield
    config = session.config
    if not config.getoption("again_alone") or hasattr(config, "workerinput"):
        return
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    failures = [*terminal.stats.get("failed", ()), *terminal.stats.get("error", ())]
    names = sorted({report.nodeid for report in failures})
    excused = all(getattr(report, "ran_processes", False) for report in failures)
    if exitstatus == pytest.ExitCode.TESTS_FAILED and excused and 0 < len(names) <= MOST:
        terminal.write_sep("=", "those again, alone", yellow=True)
        terminal.flush()
        session.exitstatus = subprocess.call(
            [sys.executable, "-m", "pytest", "-v", *names], cwd=config.rootpath
        )
