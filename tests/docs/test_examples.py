"""The user docs' examples, run in order on one `robotd sim`, as a reader would type them."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from robotd.client import Client
from sim.harness.daemon import free_port
from tests.docs.kit import ROOT, SIMULATOR, USER_PAGES, blocks, commands, file_name, name_of, runs

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

_REFUSAL = r"\b(denied|refused|stopped)\b"


@pytest.fixture(scope="module")
def simulator(gl, tmp_path_factory):
    """Its address, and the environment of a reader's terminal. It holds none of the developer's secrets."""
    home, port = tmp_path_factory.mktemp("home"), free_port()
    env = {key: value for key, value in os.environ.items() if re.match("MUJOCO_|LD_|LANG|DISPLAY", key)} | {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "ROBOTD_URL": f"http://127.0.0.1:{port}",
    }
    command = ["robotd", "sim", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=home, env=env) as process:
        try:
            assert "is enabled" in process.stdout.readline()
            yield f"127.0.0.1:{port}", env
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0


@pytest.mark.parametrize(
    "page", [page for page in USER_PAGES if any(map(runs, blocks(page, "sh", "python")))], ids=name_of
)
def test_a_page_does_what_it_says(page, simulator, tmp_path, monkeypatch):
    address, env = simulator
    token = Path(env["HOME"], ".local/state/robotd/sim/operator.token").read_text().strip()
    with Client(f"http://{address}", token) as operator:
        operator.reset()
        operator.enable()
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    for block in blocks(page, "toml", "sh", "python"):
        if block.language == "toml":
            if name := file_name(block):
                Path(name).write_text(block.text, encoding="utf-8")
        elif runs(block):
            block = block._replace(text=re.sub(SIMULATOR, address, block.text))
            if block.language == "python":
                run_python(block, page, address, variables)
            else:
                for command in commands(block):
                    run_command(command, env)


def run_python(block, page, address, variables):
    text = re.sub(r"\bClient\((?=\)|\w+=)", f'Client("http://{address}", ', block.text)
    assert "://" not in text.replace(f"://{address}", ""), f"Line {block.line} needs the mark `no-run`."
    exec(compile("\n" * block.line + text, page, "exec"), variables)


def run_command(command, env):
    """It must succeed, unless its remarks say otherwise, and give any outcome and code that they show."""
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command.text],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=env,
    )
    said = f"{command.text}\n{done.stdout}"
    assert done.returncode in ((0, 1) if re.search(_REFUSAL, command.remarks) else (0,)), said
    for shown in re.findall(r"(?m)^# (\w+(?: \(\w+\.\w+\))?):", command.remarks):
        assert shown in done.stdout, said
    for key, value in re.findall(r'"(outcome|code)": ?"([\w.]+)"', command.remarks):
        assert json.loads(done.stdout)[key] == value, said
    if command.text.startswith("curl") and not re.search(_REFUSAL, command.remarks):
        assert '"code":' not in done.stdout, said  # curl succeeds whatever the answer
