"""Exits 1 if a mutant survives that its target's file does not explain."""

import argparse
import ast
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGETS = {
    path.stem: tomllib.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("*.toml"))
}
# The tests about the environment read the source or start an interpreter, and would see mutmut's scaffolding.
_PYTEST = ["--tb=line", "--assert=plain", "-p", "no:cacheprovider", "-k", "not environment"]
_FAILED, _TIMED_OUT = {1}, {-24, 24, 36, 152}  # mutmut's exit codes for a mutant

Change = tuple[str, str]  # a function, and the words changed in it: no line numbers


def _mutate(folder: Path, sources: list[str], tests: list[str], jobs: int) -> None:
    for name in ("firmware_limits", "robotd", "sim", "tests"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    settings = {
        "source_paths": ["firmware_limits", "robotd"],
        "only_mutate": sources,
        "also_copy": ["sim"],
        "pytest_add_cli_args": _PYTEST,
        "pytest_add_cli_args_test_selection": tests,
        "timeout_constant": 5,
        "use_git_change_detection": False,
    }
    lines = ["[tool.mutmut]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
    lines += ["[tool.pytest.ini_options]", 'addopts = "--import-mode=importlib"', 'pythonpath = ["."]']
    (folder / "pyproject.toml").write_text("\n".join(lines))
    done = subprocess.run(
        [sys.executable, "-m", "mutmut", "run", "--max-children", str(jobs)],
        cwd=folder,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(
            f"{done.stdout[-3000:]}{done.stderr[-3000:]}\nmutmut failed. Check that {' '.join(tests)} passes."
        )


def _alike(a: list[str], b: list[str]) -> int:
    shorter = min(len(a), len(b))
    return next((at for at in range(shorter) if a[at] != b[at]), shorter)


def _difference(original: ast.FunctionDef, mutant: ast.FunctionDef) -> str:
    """The words that changed, and two on each side, however the source was wrapped."""
    old, new = (ast.unparse(f).replace(f.name, "", 1).split() for f in (original, mutant))
    head = _alike(old, new)
    tail = _alike(old[head:][::-1], new[head:][::-1])
    was, now = (" ".join(words[head : len(words) - tail]) for words in (old, new))
    return " ".join([*old[:head][-2:], f"«{was} → {now}»", *old[len(old) - tail :][:2]])


def _outcomes(folder: Path, sources: list[str]) -> tuple[Counter[str], Counter[Change]]:
    """Anything but a failed test or a timeout counts as surviving: an untested mutant is not a dead one."""
    counts: Counter[str] = Counter()
    survivors: Counter[Change] = Counter()
    for path in [path for pattern in sources for path in (folder / "mutants").glob(pattern)]:
        tree = ast.parse(path.read_text())
        functions = {node.name: node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
        for key, code in json.loads(Path(f"{path}.meta").read_text())["exit_code_by_key"].items():
            outcome = "killed" if code in _FAILED else "timed out" if code in _TIMED_OUT else "survived"
            counts[outcome] += 1
            if outcome == "survived":
                mutant = key.rpartition(".")[2]
                stem = mutant.rpartition("__mutmut_")[0]
                change = _difference(functions[f"{stem}__mutmut_orig"], functions[mutant])
                survivors[f"{path.stem}.{stem[2:].replace('ǁ', '.')}", change] += 1
    return counts, survivors


def _explained(target: str) -> Counter[Change]:
    groups = TARGETS[target].get("survivors", [])
    return Counter(
        (function, line)
        for group in groups
        if group["why"].strip()
        for function, lines in group["mutants"].items()
        for line in lines
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m campaigns.mutate", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; default all")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="mutants to test at once")
    arguments = parser.parse_args()
    if not set(arguments.targets) <= TARGETS.keys() or arguments.jobs < 1:
        parser.error(f"choose targets from {', '.join(TARGETS)}, and at least one job")
    failed = False
    for target in arguments.targets or TARGETS:
        sources, tests = TARGETS[target]["sources"], TARGETS[target]["tests"]
        with tempfile.TemporaryDirectory(prefix="robotd-mutate-") as folder:
            _mutate(Path(folder), sources, tests, arguments.jobs)
            counts, survivors = _outcomes(Path(folder), sources)
        explained = _explained(target)
        unexplained = survivors - explained
        print(
            f"{target}: {counts.total()} mutants, {counts['killed']} killed, {counts['timed out']} timed "
            f"out, {(survivors & explained).total()} explained, {unexplained.total()} unexplained"
        )
        for label, changes in (("unexplained", unexplained), ("listed, but gone", explained - survivors)):
            for function, line in changes.elements():
                print(f"  {label}: {function}: {line}")
        sys.stdout.flush()
        failed |= bool(unexplained) or not counts["killed"]
    if failed:
        print("Kill each unexplained mutant with a test, or say in its target's file why it is harmless.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
