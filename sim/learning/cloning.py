"""Behaviour cloning, and rounds in which a teacher corrects what the clone then meets (DAgger)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sim.learning.curves import Curves, bar
from sim.learning.env import FetchEnv
from sim.learning.episodes import Actor, Episode, Score, play_all, training_seeds
from sim.learning.network import Network
from sim.learning.tasks import Array, Situation

_FIRST_RATE, _LATER_RATE = 4e-3, 1.5e-3
_COPIES = 8
# How far a copy strays from its original, at most: five joints, the gripper, and the target.
_STRAY = np.array([3, 4, 4, 4, 3, 5, 0.008, 0.008, 0.008], "f")


@dataclass
class Pupil:
    """A network, and all that it has been shown."""

    network: Network
    dice: np.random.Generator
    curves: Curves
    observations: list[Array] = field(default_factory=list)
    actions: list[Array] = field(default_factory=list)

    def watch(self, observations: Array, actions: Array) -> None:
        self.observations.append(observations)
        self.actions.append(actions)

    def ask(self, teacher: Actor, episodes: Sequence[Episode]) -> None:
        """About each state of these episodes, and others near it: those cost no physics."""
        met = np.concatenate([episode.observations for episode in episodes])
        copies = np.tile(met, (_COPIES, 1))
        copies += self.dice.normal(size=copies.shape) * self.dice.random((len(copies), 1)) * _STRAY
        asked = np.concatenate([met, copies])
        self.watch(asked, np.array([teacher(observation) for observation in asked]))

    def study(self, steps: int, afresh: bool = False) -> None:
        observations, actions = np.concatenate(self.observations), np.concatenate(self.actions)
        if afresh:
            self.network.scale_to(observations)
        with bar(f"Fitting {len(actions):,} states", steps) as advance:

            def told(done: int, loss: float) -> None:
                advance(done)
                self.curves.add("loss", "gradient steps", done, loss)

            self.network.fit(observations, actions, steps, _FIRST_RATE if afresh else _LATER_RATE, told)

    def attempt(
        self, label: str, env: FetchEnv, seeds: Sequence[int], situations: Sequence[Situation] = ()
    ) -> list[Episode]:
        episodes = play_all(label, env, self.network, seeds, situations=situations)
        score = Score.of(episodes)
        self.curves.add("success, %", "round", 1, 100 * score.successes / score.episodes)
        self.curves.add("steps denied, %", "round", 1, score.denied_pct)
        return episodes

    def practise(
        self,
        env: FetchEnv,
        teacher: Actor,
        rounds: int,
        episodes: int,
        steps: int,
        situations: Sequence[Situation] = (),
    ) -> None:
        for number in range(1, rounds + 1):
            seeds = training_seeds(self.dice, episodes)
            self.ask(teacher, self.attempt(f"Round {number} of {rounds}", env, seeds, situations))
            self.study(steps)
