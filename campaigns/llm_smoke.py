"""A small real model, behind llama.cpp's server, plans for `robotd do` in the simulator.

It exits 0 only if the model's own plan, not the rules', brought the robot to the table, by MuJoCo's truth.
"""

import argparse
import http.client
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sim.harness.daemon import end_with_parent, free_port, running, wait_for
from sim.harness.fetching import violations
from sim.harness.files import ROOM_TABLES, capsule

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
GOAL, TABLE_M = "go to the table", (2.0, 2.0)
# Few, since a CPU reads a long prompt slowly.
SKILLS = ("observe", "read_room", "go_to", "move_base", "move_head", "list_visible_items")


@contextmanager
def serving(server: str, model: Path) -> Iterator[str]:
    port = free_port()
    command = [server, "--model", str(model), "--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
    command += ["--ctx-size", "8192", "--parallel", "1", "--temp", "0", "--n-predict", "100", "--log-disable"]

    def ready() -> bool:
        if process.poll() is not None:
            sys.exit(
                f"llama-server ended with status {process.returncode}. Check that {model} is a GGUF file."
            )
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as asking:
            asking.request("GET", "/health")
            return asking.getresponse().status == 200
        return False

    with subprocess.Popen(command, preexec_fn=end_with_parent) as process:
        try:
            wait_for("llama-server", ready, 300, 0.3)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.terminate()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="A SmolLM2 model on the hub, or any GGUF file.")
    parser.add_argument("--style", default="json", choices=("auto", "tools", "json"))
    args = parser.parse_args()
    if not (server := shutil.which("llama-server")):
        sys.exit("llama-server is not on the PATH. Install llama.cpp, as with `conda install llama.cpp`.")
    file = Path(args.model if args.model.endswith(".gguf") else f"build/{Path(args.model).name}.gguf")
    if not (file.exists() or args.model.endswith(".gguf")):
        from campaigns.to_gguf import convert

        file.parent.mkdir(exist_ok=True)
        convert(args.model, file)

    with serving(server, file) as url, tempfile.TemporaryDirectory(prefix="robotd-smoke-") as folder:
        settings = {"OPENAI_BASE_URL": url, "OPENAI_MODEL": file.stem, "OPENAI_API_KEY": ""}
        env = {**os.environ, **settings, "ROBOTD_MODEL_STYLE": args.style}
        robotd = [sys.executable, "-m", "robotd"]
        subprocess.run([*robotd, "llm-test"], env=env, check=False)
        with running(Path(folder), extra=ROOM_TABLES) as daemon:
            began_s = time.monotonic()
            env["ROBOTD_TOKEN"] = daemon.client.issue_token("planner", capsule(SKILLS), 3600).token
            command = [*robotd, "do", GOAL, "--url", daemon.url, "--agent-dir", "build/llm-smoke", "--json"]
            run = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=False).stdout)
            base, took_s = daemon.sim.truth()["base"], time.monotonic() - began_s
        faults = violations(daemon.state_dir)
    print(json.dumps(run, indent=1))
    off_m = math.dist((base["x"], base["y"]), TABLE_M)
    print(
        f"After {took_s:.0f} s the robot is {off_m * 1000:.0f} mm from the place. Violations: {len(faults)}."
    )
    return (
        0
        if off_m < 0.05 and not faults and (run.get("verdict"), run.get("planner")) == ("done", "model")
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
