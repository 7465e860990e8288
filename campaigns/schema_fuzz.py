"""Run schemathesis against the `/openapi.json` of a daemon started here, and fail on any 5xx.

It runs as a token's holder with the robot enabled, and then as the operator with the robot stopped. The
route that ends the operator's own token goes last.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from robotd.audit.verify import verify
from sim.harness.daemon import Daemon, running
from sim.harness.files import capsule

_LAST = "post_operator_rotate"
# A short time budget keeps a slow move that it stumbles on from taking minutes.
_METERED = capsule() | {"budget": {"wall_clock_secs": 10}}


def _fuzz(daemon: Daemon, token: str, options: argparse.Namespace, *selection: str) -> bool:
    command = [options.schemathesis, "run", f"{daemon.url}/openapi.json", "--checks=not_a_server_error"]
    command += [f"--header=Authorization: Bearer {token}", f"--max-examples={options.examples}"]
    command += [f"--seed={options.seed}", "--phases=examples,coverage,fuzzing", "--rate-limit=250/s"]
    command += ["--request-timeout=60", "--suppress-health-check=all", "--no-color", *selection]
    direct = os.environ | {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    return subprocess.run(command, cwd=daemon.config_path.parent, env=direct).returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=100, help="for each operation")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--schemathesis", default=str(Path(sys.executable).with_name("schemathesis")))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="robotd-schema-") as folder:
        with running(Path(folder), {"physics": False}, ends_with_parent=True) as daemon:
            token = daemon.client.issue_token("fuzzer", _METERED, 3600).token
            passed = _fuzz(
                daemon, token, options, "--exclude-operation-id-regex=^(post_estop|delete_tokens)$"
            )
            daemon.client.estop()
            rest = f"--exclude-operation-id-regex=^(post_enable|{_LAST})$"
            passed &= _fuzz(daemon, daemon.token, options, rest, "--exclude-tag=actuate")
            passed &= _fuzz(
                daemon, daemon.token, options, f"--include-operation-id-regex=^(post_enable|{_LAST})$"
            )
            daemon.client.close()
            faults = daemon.log().count("Traceback")
        verdict = verify(daemon.state_dir)
    print(f"Tracebacks in the log: {faults}. The trail of {verdict.actions} actions is legal: {verdict.ok}.")
    return 0 if passed and verdict.ok and not faults else 1


if __name__ == "__main__":
    sys.exit(main())
