"""`robotd train` and `robotd eval`. Their work is imported when they run."""

import importlib.util
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from robotd.common.errors import SetupError
from robotd.terminal.options import AsJson
from robotd.terminal.output import FAILED, say, say_json
from robotd.terminal.setup_errors import guarded

app = typer.Typer(help="Train a policy in the simulator.", no_args_is_help=True)

_TO_EVALUATE = ("gymnasium", "mujoco", "onnxruntime")
_TO_TRAIN = ("gymnasium", "matplotlib", "mujoco", "onnx", "pyarrow", "stable_baselines3", "torch")


class TaskName(StrEnum):
    LIFT = "lift"
    REACH = "reach"


Task = Annotated[TaskName, typer.Argument(help="Lift the cup, or reach a goal.")]
Policy = Annotated[Path, typer.Argument(help="A policy's folder.")]
Out = Annotated[Path, typer.Option("--out", "-o", help="A new folder for the policy and its curves.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed trains the same policy.")]
Rounds = Annotated[int, typer.Option(min=0, max=100, help="Rounds in which its attempts are corrected.")]


@app.command()
def clone(
    task: Task,
    out: Out,
    dataset: Annotated[Path | None, typer.Option(help="A LeRobotDataset, in place of the expert.")] = None,
    episodes: Annotated[int, typer.Option(min=1, max=10_000, help="Of the expert, to record.")] = 80,
    rounds: Rounds = 2,
    steps: Annotated[int, typer.Option(min=1, max=10**7, help="Gradient steps of the first fit.")] = 24_000,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Copy the scripted expert, or recorded episodes."""
    corrected = 0 if dataset else rounds
    _train(lambda it: it.clone(task, out, seed, dataset, episodes, corrected, steps), out, as_json)


@app.command()
def ppo(
    task: Task,
    out: Out,
    start: Annotated[Path | None, typer.Option("--from", help="A trained policy to go on from.")] = None,
    steps: Annotated[int, typer.Option(min=2, max=10**8, help="Steps of the environment.")] = 20_480,
    trials: Annotated[int, typer.Option(min=1, max=1000, help="Episodes to score it on.")] = 20,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Learn from reward, with stable-baselines3's PPO."""
    _train(lambda it: it.reinforce(task, start, out, seed, steps, trials), out, as_json)


@app.command()
def denials(
    policy: Policy,
    trail: Annotated[Path, typer.Argument(help="A trail's folder or file, with denials in it.")],
    out: Out,
    episodes: Annotated[int, typer.Option(min=1, max=10_000, help="In each round.")] = 12,
    rounds: Annotated[int, typer.Option(min=1, max=100, help="Rounds of attempts and corrections.")] = 2,
    steps: Annotated[int, typer.Option(min=1, max=10**7, help="Gradient steps in each round.")] = 5000,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Fine-tune a policy where a trail shows denials."""
    _train(lambda it: it.fine_tune(policy, trail, out, seed, episodes, rounds, steps), out, as_json)


def evaluate(
    policy: Policy,
    seeds: Annotated[int, typer.Option(min=1, max=1000, help="How many.")] = 20,
    first_seed: Annotated[int, typer.Option(min=0, max=999_000, help="No training uses these.")] = 0,
    grant: Annotated[Path | None, typer.Option(help="A grant file, to narrow the simulator's.")] = None,
    trail: Annotated[Path | None, typer.Option(help="A new file, to keep the run's trail in.")] = None,
    at_least: Annotated[float, typer.Option(min=0, max=1, help="The share that must succeed.")] = 0.8,
    as_json: AsJson = False,
) -> None:
    """Run a policy on a simulated robot, seed by seed, and have it refereed."""

    def work() -> int:
        _need(_TO_EVALUATE)
        from sim.learning import evaluation

        report = evaluation.evaluate(policy, range(first_seed, first_seed + seeds), grant, trail)
        if as_json:
            say_json(report.to_json())
        else:
            for line in report.lines():
                say(line)
        return 0 if report.passes(at_least) else FAILED

    raise typer.Exit(guarded(work, as_json))


def _train(method: Callable[[ModuleType], dict[str, Any]], out: Path, as_json: bool) -> None:
    def work() -> int:
        _need(_TO_TRAIN)
        from msgspec import to_builtins

        from sim.learning import training

        figures = method(training)
        if as_json:
            say_json(to_builtins(figures))
            return 0
        for name, value in figures.items():
            say(f"{name}: {value}")
        say(f"The policy and its curves are in {out}. Next: robotd eval {out}")
        return 0

    raise typer.Exit(guarded(work, as_json))


def _need(modules: tuple[str, ...]) -> None:
    if missing := [name for name in modules if not importlib.util.find_spec(name)]:
        raise SetupError(
            f"That needs {', '.join(missing)}. Install robotd with its `train` extra: "
            "in a checkout, pip install '.[train]'."
        )
