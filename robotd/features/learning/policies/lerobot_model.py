"""A LeRobot checkpoint, run by LeRobot's own classes and processors. Only a policy's process imports this."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import populate_queues
from safetensors.torch import load_file

from robotd.common.confinement import may_write_code, spare_cores
from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.features.learning.policies.checkpoint import STATE, WEIGHTS, Checkpoint
from robotd.features.learning.policies.inference import Seen
from robotd.features.learning.policies.manifest import Manifest
from robotd.features.learning.policies.pictures import planes
from robotd.features.learning.policies.tokenizer import find_tokenizer

_PICTURES = "observation.images"
# The first two would download weights that the checkpoint then overwrites. Compiling outlasts the time for
# loading, and real-time chunking needs a loop of LeRobot's own.
_TURNED_OFF = {
    "pretrained_backbone_weights": None,
    "load_vlm_weights": False,
    "compile_model": False,
    "rtc_config": None,
}


class LeRobotModel:
    """A whole chunk passes the postprocessor at once, so relative actions all start from its observation."""

    def __init__(self, path: Path, checkpoint: Checkpoint, manifest: Manifest, device: str) -> None:
        torch.set_num_threads(spare_cores())
        torch.backends.mkldnn.enabled = may_write_code()
        config = PreTrainedConfig.from_pretrained(path)
        config.device, overrides = device, {"device_processor": {"device": device}}
        keep_types = getattr(config, "load_vlm_weights", False)  # its backbone was trained in bfloat16
        for name, value in _TURNED_OFF.items():
            if hasattr(config, name):
                setattr(config, name, value)
        if checkpoint.tokenizer:
            tokenizer = str(find_tokenizer(path, checkpoint.tokenizer))
            overrides["tokenizer_processor"] = {"tokenizer_name": tokenizer}
            if checkpoint.kind == "smolvla":
                config.vlm_model_name = tokenizer

        self._checkpoint, self.history = checkpoint, 1
        self.trusted_steps: int | None = None if checkpoint.stepwise else config.n_action_steps
        if checkpoint.kind == "diffusion":
            # It predicts more steps than it hands over, and those can be played while it thinks.
            self.history, config.n_action_steps = config.n_obs_steps, config.horizon - config.n_obs_steps + 1
        self._pads = checkpoint.kind in ("pi0", "pi05") or getattr(config, "resize_imgs_with_padding", None)
        self._sizes = {key: checkpoint.pictures[checkpoint.input_for(key)][-2:] for key in manifest.cameras}
        self._policy = get_policy_class(config.type)(config)
        _load_weights(self._policy, load_file(path / WEIGHTS), keep_types)
        self._policy.to(device).eval()
        self._before, self._after = make_pre_post_processors(
            config, str(path), preprocessor_overrides=overrides
        )
        self._warm_up(len(manifest.observation))

    def predict(self, seen: Sequence[Seen], task: str) -> Sequence[Sequence[float]]:
        return self._infer([self._inputs(one) for one in seen], task)

    def _inputs(self, seen: Seen) -> dict[str, Any]:
        inputs = {
            key: planes(jpeg) if self._pads else planes(jpeg, self._sizes[key])
            for key, jpeg in seen.jpegs.items()
        }
        return inputs | ({STATE: np.array([seen.state], np.float32)} if seen.state else {})

    def _warm_up(self, state_size: int) -> None:
        """The first call is by far the slowest, and belongs to the time for loading."""
        blank = {key: np.zeros((1, 3, *size), np.float32) for key, size in self._sizes.items()}
        blank |= {STATE: np.zeros((1, state_size), np.float32)} if state_size else {}
        if not np.isfinite(self._infer([blank] * self.history, "Warm up.")).all():
            raise SetupError("The checkpoint gives actions that are not numbers. Train it again.")
        for part in (self._policy, self._before, self._after):
            part.reset()

    def _infer(self, observations: Sequence[Mapping[str, Any]], task: str) -> list[list[float]]:
        policy = self._policy
        with torch.inference_mode():
            for inputs in observations:
                tensors = {name: torch.from_numpy(value) for name, value in inputs.items()}
                batch = self._before(tensors | {"task": task, "robot_type": ""})
                if self._checkpoint.kind == "diffusion":
                    batch = _remembered(policy, batch)
            stepwise = self._checkpoint.stepwise
            actions = self._after(
                policy.select_action(batch) if stepwise else policy.predict_action_chunk(batch)
            )
            return list(actions.reshape(-1, actions.shape[-1]).tolist())


def _remembered(policy: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
    """Adds an observation to a diffusion policy's history, as its `select_action` would."""
    seen = {STATE: batch[STATE]}
    if cameras := policy.config.image_features:
        seen[_PICTURES] = torch.stack([batch[key] for key in cameras], dim=-4)
    populate_queues(policy._queues, seen)
    return seen


def _load_weights(policy: Any, weights: dict[str, Any], keep_types: bool) -> None:
    """LeRobot's loaders only log what is missing, and pi0's return random weights after any error."""
    if rename := getattr(policy, "_fix_pytorch_state_dict_keys", None):  # pi0's, for older checkpoints
        weights = {
            f"model.{name.removeprefix('model.')}": it for name, it in rename(weights, policy.config).items()
        }
    own = policy.state_dict(keep_vars=True)
    given = {id(own[name]) for name in weights.keys() & own.keys()}  # tied tensors are saved once
    faults = {
        "are missing": [name for name, tensor in own.items() if id(tensor) not in given],
        "are not the model's": [
            name for name, it in weights.items() if name not in own or it.shape != own[name].shape
        ],
        "hold what is not a number": [name for name, it in weights.items() if not it.isfinite().all()],
    }
    for fault, names in faults.items():
        if names:
            fact = f"{len(names)} of the tensors of {WEIGHTS} {fault}, such as {printable(names[0], 200)}."
            raise SetupError(
                f"{fact} Copy the checkpoint again, and run it with the LeRobot that trained it."
            )
    for name, tensor in weights.items():
        own[name].data = tensor.to(
            own[name].device, tensor.dtype if keep_types else own[name].dtype, copy=True
        )
