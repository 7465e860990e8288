"""The three ways to train, each from its inputs to a policy's folder. Each gives what it measured."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec import to_builtins

from robotd.common.errors import SetupError
from sim.learning import denials, expert, network
from sim.learning.cloning import Pupil
from sim.learning.curves import Curves
from sim.learning.env import FetchEnv
from sim.learning.episodes import Score, play_all, training_seeds
from sim.learning.tasks import Task, task_named

Figures = dict[str, Any]

_TRIALS = 20
_EXPERT_NOISE = 0.08  # so that its episodes also show the way back to its path


def clone(
    name: str, out: Path, seed: int, dataset: Path | None, episodes: int, rounds: int, steps: int
) -> Figures:
    """From a dataset's episodes, or else the expert's. The expert corrects the clone in each of `rounds`."""
    task, recorded = task_named(name), []
    if dataset:
        from sim.learning.datasets import lessons

        recorded = lessons(dataset, task)
    env, teacher = FetchEnv(task.name), partial(expert.act, task)
    with _run("clone", task, None, out, seed) as (pupil, figures):
        for lesson in recorded:
            pupil.watch(*lesson)
        if dataset:
            figures["recorded episodes"] = len(recorded)
        else:
            seeds = training_seeds(pupil.dice, episodes)
            shown = play_all("Recording the expert", env, teacher, seeds, _EXPERT_NOISE)
            figures["expert"] = Score.of(shown)
            if rounds:
                pupil.ask(teacher, shown)
            else:
                for episode in shown:
                    pupil.watch(episode.observations, episode.actions)
        pupil.study(steps, afresh=True)
        pupil.practise(env, teacher, rounds, max(1, episodes // 4), max(1, steps // 3))
        seeds = training_seeds(pupil.dice, min(episodes, _TRIALS))
        figures["after"] = Score.of(pupil.attempt("Trying it", env, seeds))
    return figures


def reinforce(name: str, start: Path | None, out: Path, seed: int, steps: int, trials: int) -> Figures:
    from sim.learning.ppo import improve

    task, learned = task_named(name), None
    if start:
        its_task, learned = network.load(start)
        if its_task is not task:
            raise SetupError(f"{start} is a policy for `{its_task.name}`. Name that task.")
    env = FetchEnv(task.name)
    with _run("ppo", task, learned, out, seed) as (pupil, figures):
        seeds = training_seeds(pupil.dice, trials)
        if learned:
            figures["before"] = Score.of(play_all("Trying it as it is", env, learned, seeds))
        improve(env, pupil.network, not learned, steps, pupil.dice, pupil.curves)
        figures["after"] = Score.of(play_all("Trying it", env, pupil.network, seeds))
    return figures


def fine_tune(
    start: Path, trail: Path, out: Path, seed: int, episodes: int, rounds: int, steps: int
) -> Figures:
    """In the situations of a trail's denials, it learns to do as before but for what they forbid."""
    (task, learned), (_, original) = network.load(start), network.load(start)
    situations, env = denials.situations(trail, task), FetchEnv(task.name)
    with _run("denials", task, learned, out, seed) as (pupil, figures):
        figures["situations"] = len(situations)
        seeds = training_seeds(pupil.dice, episodes)
        figures["before"] = Score.of(play_all("Trying it as it is", env, learned, seeds, 0, situations))
        teacher = denials.Restrained(original, env, situations)
        # The rest of the task is rehearsed too, or it would be forgotten.
        pupil.ask(teacher, play_all("Rehearsing", env, teacher, training_seeds(pupil.dice, 2 * episodes)))
        pupil.practise(env, teacher, rounds, episodes, steps, situations)
        figures["after"] = Score.of(pupil.attempt("Trying it", env, seeds, situations))
    return figures


@contextmanager
def _run(
    method: str, task: Task, learned: network.Network | None, out: Path, seed: int
) -> Iterator[tuple[Pupil, Figures]]:
    """The folder is made first, so that no training is lost for want of it. It is filled at the end."""
    began_s, began_cpu_s = time.monotonic(), time.process_time()
    torch.set_num_threads(1)  # more only wait for each other, on a network of this size
    torch.manual_seed(seed)
    figures: Figures = {"method": method, "task": task.name, "seed": seed}
    pupil = Pupil(learned or network.Network(task.manifest), np.random.default_rng(seed), Curves())
    try:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()) or not os.access(out, os.W_OK):
            raise SetupError(f"{out} is not empty, or may not be written. Give --out a new folder.")
        yield pupil, figures
        figures["wall_s"] = round(time.monotonic() - began_s, 1)
        figures["cpu_s"] = round(time.process_time() - began_cpu_s, 1)
        pupil.network.save(out)
        pupil.curves.save(out, to_builtins(figures))
    except OSError as error:
        raise SetupError(f"{out} cannot be written: {error.strerror}. Give --out another folder.") from None
