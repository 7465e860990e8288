"""Playing episodes in the environment, and counting how they went."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sim.learning.curves import bar
from sim.learning.env import FetchEnv
from sim.learning.tasks import FIRST_TRAINING_SEED, Array, Situation

Actor = Callable[[Array], Array]


@dataclass(frozen=True)
class Episode:
    """`actions` are the actor's own, without the noise that was added to them."""

    observations: Array
    actions: Array
    success: bool
    denials: int


@dataclass(frozen=True)
class Score:
    episodes: int
    successes: int
    steps: int
    denials: int

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Score":
        steps, denials = sum(len(it.actions) for it in episodes), sum(it.denials for it in episodes)
        return cls(len(episodes), sum(it.success for it in episodes), steps, denials)

    @property
    def denied_pct(self) -> float:
        return 100 * self.denials / self.steps

    def __str__(self) -> str:
        return (
            f"{self.successes} of {self.episodes} succeeded, and {self.denied_pct:.1f}% of steps were denied"
        )


def training_seeds(dice: np.random.Generator, count: int) -> list[int]:
    return [int(seed) for seed in dice.integers(FIRST_TRAINING_SEED, 1 << 31, count)]


def play(
    env: FetchEnv, actor: Actor, seed: int, noise: float = 0.0, situation: Situation | None = None
) -> Episode:
    """The noise drifts, since the servos would smooth away one that changed on every step."""
    observation, _ = env.reset(seed=seed, options={"situation": situation} if situation else None)
    observations, actions, denials, drift = [], [], 0, np.zeros(len(env.manifest.action))
    while True:
        observations.append(observation)
        actions.append(actor(observation))
        drift = 0.8 * drift + 0.6 * env.np_random.normal(0, noise, len(drift))
        observation, _, ended, cut_short, info = env.step((actions[-1] + drift).astype("f"))
        denials += bool(info["denied"])
        if ended or cut_short:
            return Episode(np.array(observations), np.array(actions), info["is_success"], denials)


def play_all(
    label: str,
    env: FetchEnv,
    actor: Actor,
    seeds: Sequence[int],
    noise: float = 0.0,
    situations: Sequence[Situation] = (),
) -> list[Episode]:
    """With `situations`, each seed chooses one of them."""
    episodes = []
    with bar(label, len(seeds)) as advance:
        for seed in seeds:
            situation = situations[seed % len(situations)] if situations else None
            episodes.append(play(env, actor, seed, noise, situation))
            advance(1)
    return episodes
