"""PPO through stable-baselines3, on the same network as cloning, so that either can follow the other."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

from sim.learning.curves import Curves, bar
from sim.learning.env import FetchEnv
from sim.learning.episodes import play_all, training_seeds
from sim.learning.network import HIDDEN, Network
from sim.learning.tasks import Array

_ROLLOUT_STEPS = 1024
_SURVEY_EPISODES = 8
# A policy that already works is only nudged, since its critic starts out knowing nothing.
_AFRESH, _FURTHER = {"rate": 5e-4, "log_std": -0.5}, {"rate": 1e-5, "log_std": -2.0}


class _Watch(BaseCallback):  # type: ignore[misc]
    """One point on each curve for each rollout in which an episode ended."""

    def __init__(self, curves: Curves, advance: Callable[[int], None]) -> None:
        super().__init__()
        self._curves, self._advance = curves, advance
        self._infos: list[dict[str, Any]] = []

    def _on_step(self) -> bool:
        self._infos += self.locals["infos"]
        self._advance(1)
        return True

    def _on_rollout_end(self) -> None:
        if ended := [info for info in self._infos if "episode" in info]:
            for name, values in (
                ("return", [info["episode"]["r"] for info in ended]),
                ("success, %", [100 * info["is_success"] for info in ended]),
                ("steps denied, %", [100 * bool(info["denied"]) for info in self._infos]),
            ):
                self._curves.add(name, "steps", len(self._infos), float(np.mean(values)))
            self._infos = []


def improve(
    env: FetchEnv, network: Network, afresh: bool, steps: int, dice: np.random.Generator, curves: Curves
) -> None:
    """Changes `network`. `steps` is rounded up to whole rollouts."""
    if afresh:
        seeds = training_seeds(dice, _SURVEY_EPISODES)
        still = np.zeros(len(env.manifest.action), "f")
        episodes = play_all("Surveying", env, lambda _: still, seeds, noise=1.0)
        network.scale_to(np.concatenate([episode.observations for episode in episodes]))

    def whiten(observation: Array) -> Array:
        whitened: Array = network.whiten(torch.from_numpy(observation)).numpy()
        return whitened

    settings, rollout = _AFRESH if afresh else _FURTHER, min(steps, _ROLLOUT_STEPS)
    space = gymnasium.spaces.Box(-np.inf, np.inf, (len(env.manifest.observation),))
    learner = PPO(
        "MlpPolicy",
        gymnasium.wrappers.TransformObservation(env, whiten, space),
        learning_rate=settings["rate"],
        n_steps=rollout,
        batch_size=min(rollout, 128),
        gamma=0.95,
        gae_lambda=0.9,
        target_kl=0.05,
        seed=training_seeds(dice, 1)[0],
        device="cpu",
        policy_kwargs={
            "net_arch": {"pi": list(HIDDEN), "vf": [64, 64]},
            "activation_fn": torch.nn.SiLU,
            "log_std_init": settings["log_std"],
        },
    )
    actor = learner.policy.mlp_extractor.policy_net, learner.policy.action_net
    if not afresh:
        for theirs, ours in zip(actor, (network.hidden, network.head), strict=True):
            theirs.load_state_dict(ours.state_dict())
    with bar("PPO", steps + -steps % rollout) as advance:
        learner.learn(steps, _Watch(curves, advance))
    network.hidden, network.head = actor
