"""Fuzz the packet parser, the file loaders and the HTTP body parser. Exits 1 on a finding."""

import argparse
import importlib
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from campaigns.fuzz import Target

NAMES = ("replies", "config", "grant", "calibration", "description", "state", "body")
FINDINGS = Path("build/fuzz")

_VALUE = re.compile(rb'"[^"\n]*"|-?\d[\d.e]*|true|false|null|\[[^\[\]]*\]|\{[^{}]*\}')
_AWKWARD = (
    *b"0 -0.0 1 -1 2 0.5 1e-320 1e-9 254 4095 4096 1e9 1e308 1e999 9223372036854775808".split(),
    *b"18446744073709551616 nan NaN inf -Infinity true null [] {} [[]] 1979-05-27 07:32:00".split(),
    *rb'"" "*" "." "\u0000" "\ud800" "\u001b[2J" "a\nb" "\u202e" "\u0661"'.split(),
    b"9" * 400,
    b"[" * 40 + b"]" * 40,
    b"[" * 3000 + b"]" * 3000,
    b'0,"x":' + b"[" * 3000,
    b'"' + b"x" * 3500 + b'"',
)


def _target(name: str, folder: Path) -> Target:
    from campaigns.fuzz import documents, wire

    target: Target = getattr(wire if name == "replies" else documents, name)(folder)
    return target


def _swap_value(data: bytes, rng: random.Random) -> bytes:
    """Keep the syntax and change a value or drop a line, so that the checks behind the parser are reached."""
    values = list(_VALUE.finditer(data, rng.randrange(len(data) + 1))) or list(_VALUE.finditer(data))
    if not values or rng.random() < 0.15:
        lines = data.split(b"\n")
        del lines[rng.randrange(len(lines))]
        return b"\n".join(lines)
    new = rng.choice(_AWKWARD) if rng.random() < 0.7 else rng.choice(values)[0]
    return data[: values[0].start()] + new + data[values[0].end() :]


def _fuzz(name: str, folder: Path, seconds: int, seed: int) -> None:
    """Never returns: libFuzzer ends the process."""
    atheris = importlib.import_module("atheris")  # only the `fuzz` extra has it, so mypy must not need it

    corpus, files = folder / "corpus", folder / "files"
    corpus.mkdir()
    files.mkdir()
    with atheris.instrument_imports(include=["robotd", "firmware_limits"]):
        target = _target(name, files)
        for index, data in enumerate(target.seeds):
            assert target.check(data), f"seed {index} is refused, so it would lead nowhere"
            (corpus / str(index)).write_bytes(data)

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        if target.text and rng.random() < 0.6:
            return _swap_value(data, rng)[:max_size]
        return bytes(atheris.Mutate(data, max_size))

    def run(data: bytes) -> None:
        target.check(data)

    options = [f"-max_total_time={seconds}", f"-seed={seed}", f"-artifact_prefix={FINDINGS}/{name}-"]
    options += [f"-max_len={8192 if target.text else 512}", "-timeout=20", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), *options], run, custom_mutator=mutate)
    atheris.Fuzz()


def _report(name: str, seconds: int, seed: int) -> bool:
    with tempfile.TemporaryDirectory(prefix="robotd-fuzz-") as folder:
        options = [name, f"--seconds={seconds}", f"--seed={seed}", f"--worker={folder}"]
        command = [sys.executable, "-m", "campaigns.fuzz", *options]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    runs = re.search(r"number_of_executed_units: (\d+)", done.stderr)
    edges = re.findall(r"cov: (\d+)", done.stderr)
    if done.returncode or not runs or not edges:
        saved = re.search(r"Test unit written to (\S+)", done.stderr)
        print(f"{name}: FAILED\n{done.stdout[-3000:]}")
        print(
            f"Repeat it: python -m campaigns.fuzz {name} --replay {saved[1]}"
            if saved
            else done.stderr[-3000:]
        )
        return False
    print(f"{name}: {int(runs[1]):,} inputs in {seconds} s, {edges[-1]} edges, no finding", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m campaigns.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(NAMES)}; default all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="0 picks one at random")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one saved input through one target")
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = arguments.targets or NAMES
    if not set(names) <= set(NAMES) or arguments.seconds < 1:
        parser.error(f"choose targets from {', '.join(NAMES)}, and at least one second")
    if arguments.replay:
        if len(names) != 1 or not arguments.replay.is_file():
            parser.error("--replay needs one target and a file that exists")
        with tempfile.TemporaryDirectory(prefix="robotd-fuzz-") as folder:
            accepted = _target(names[0], Path(folder)).check(arguments.replay.read_bytes())
        print(f"{'Accepted' if accepted else 'Refused'}, with no finding.")
        return 0
    FINDINGS.mkdir(parents=True, exist_ok=True)
    if arguments.worker:
        _fuzz(names[0], arguments.worker, arguments.seconds, arguments.seed)
    passed = [_report(name, arguments.seconds, arguments.seed) for name in names]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
