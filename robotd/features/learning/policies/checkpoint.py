"""What a LeRobot checkpoint is, from its files alone, and whether it can be run rightly.

LeRobot carries on past much that is wrong: without statistics it hands over a model's raw numbers as degrees.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.features.learning.policies.manifest import Manifest

WEIGHTS, STATE, ACTION = "model.safetensors", "observation.state", "action"
# These read a task in words, pad the state and the pictures themselves, and do without absent cameras.
LANGUAGE_KINDS = ("smolvla", "pi0", "pi05")
KINDS = ("act", "diffusion", "vqbet", *LANGUAGE_KINDS)

_AGAIN = "Copy the checkpoint's whole pretrained_model folder again."
_MAX_HEADER_BYTES = 4 << 20  # pi0's has about 0.1 MiB
_STATISTICS = {
    "IDENTITY": (),
    "MEAN_STD": ("mean", "std"),
    "MIN_MAX": ("min", "max"),
    "QUANTILES": ("q01", "q99"),
    "QUANTILE10": ("q10", "q90"),
}


class _Feature(Struct):
    type: str
    shape: tuple[int, ...]


class _Config(Struct):
    type: str
    input_features: dict[str, _Feature]
    output_features: dict[str, _Feature]
    normalization_mapping: dict[str, str] = {}
    use_peft: bool = False
    use_relative_actions: bool = False
    adapt_to_pi_aloha: bool = False
    temporal_ensemble_coeff: float | None = None
    max_state_dim: int | None = None
    vlm_model_name: str | None = None


class _StepConfig(Struct):
    enabled: bool = False
    rename_map: dict[str, str] = {}
    norm_map: dict[str, str] = {}
    tokenizer_name: str | None = None


class _Step(Struct):
    registry_name: str = ""
    config: _StepConfig = msgspec.field(default_factory=_StepConfig)
    state_file: str | None = None


class _Pipeline(Struct):
    steps: list[_Step]


class _Tensor(Struct):
    shape: tuple[int, ...] = ()
    data_offsets: tuple[int, int] = (0, 0)


class Checkpoint(NamedTuple):
    """A fine-tune's config keeps its base model's features, so the sizes here are its statistics' own.

    `pictures` has the shape of each picture input, and `trained` those that it was shown, if that is known.
    `renames` leads from the dataset's names to the inputs. A `stepwise` one gives an action at a time.
    """

    kind: str
    state_size: int
    action_size: int
    pictures: Mapping[str, tuple[int, ...]]
    trained: frozenset[str]
    renames: Mapping[str, str]
    relative: bool
    stepwise: bool
    tokenizer: str | None

    def input_for(self, key: str) -> str:
        return self.renames.get(key, key)


def read_checkpoint(folder: Path) -> Checkpoint:
    """Raises SetupError for one that is damaged, incomplete, or of a kind that robotd cannot run."""
    label, config = files.describe("checkpoint", folder), _load(folder / "config.json", _Config)
    if why := _unsupported(folder, config):
        raise SetupError(f"{label} {why}")
    _tensors(folder / WEIGHTS)
    before, after = (_steps(folder / f"policy_{side}processor.json") for side in ("pre", "post"))
    seen = _statistics(folder, config, before.get("normalizer_processor"), STATE, "STATE")
    done = _statistics(folder, config, after.get("unnormalizer_processor"), ACTION, "ACTION")

    def setting(steps: Mapping[str, _Step], name: str) -> _StepConfig:
        return steps.get(name, _Step()).config

    relative = setting(before, "relative_actions_processor").enabled
    restored = setting(after, "absolute_actions_processor").enabled
    stepwise = config.type == "vqbet" or config.temporal_ensemble_coeff is not None
    if relative != restored or (config.use_relative_actions and not relative):
        raise SetupError(f"{label}: its files disagree on whether its actions are relative. {_AGAIN}")
    if relative and stepwise:
        fact = "gives relative actions one at a time, so they would add up."
        raise SetupError(f"{label} {fact} Train it without relative actions, or without ensembling.")
    tokenizer = config.vlm_model_name or setting(before, "tokenizer_processor").tokenizer_name
    if config.type in LANGUAGE_KINDS and not (tokenizer and "tokenizer_processor" in before):
        raise SetupError(f"{label} names no tokenizer for its task. {_AGAIN}")

    renames = setting(before, "rename_observations_processor").rename_map
    pictures = {name: it.shape for name, it in config.input_features.items() if it.type == "VISUAL"}
    shown = {renames.get(key, key) for key in (*seen, *renames)} & pictures.keys()
    own_state = config.input_features[STATE].shape if STATE in config.input_features else (0,)
    state_size = math.prod(seen.get(STATE, own_state)) if STATE in config.input_features else 0
    action_size = math.prod(config.output_features[ACTION].shape)
    if state_size > (config.max_state_dim or state_size) or done.get(ACTION, (action_size,)) != (
        action_size,
    ):
        raise SetupError(f"{label}: its statistics are of another size than its model. {_AGAIN}")
    trained = frozenset(shown if config.type in LANGUAGE_KINDS else pictures)
    return Checkpoint(
        config.type, state_size, action_size, pictures, trained, renames, relative, stepwise, tokenizer
    )


def check_fit(checkpoint: Checkpoint, manifest: Manifest, label: str) -> None:
    """Raises SetupError unless the manifest shows the model what it was trained on."""
    for field, size in (("observation", checkpoint.state_size), ("action", checkpoint.action_size)):
        if size != (keys := len(getattr(manifest, field))):
            fact = f"the model's {field} has {size} numbers, and `{field}` has {keys} keys."
            raise SetupError(f"{label}: {fact} Name those of the dataset that it was trained on.")
    given = sorted(map(checkpoint.input_for, manifest.cameras))
    wanted = checkpoint.trained or (checkpoint.pictures.keys() & given) or checkpoint.pictures.keys()
    if given != sorted(wanted):
        dataset_names = {name: key for key, name in checkpoint.renames.items()}
        names = printable(", ".join(sorted(dataset_names.get(name, name) for name in wanted)), 400)
        raise SetupError(f"{label}: the model was trained with the pictures [{names}]. Give those `cameras`.")
    if checkpoint.relative and manifest.relative:
        raise SetupError(f"{label}: the checkpoint adds the state to its actions itself. Remove `relative`.")


def _unsupported(folder: Path, config: _Config) -> str | None:
    if config.type not in KINDS:
        kinds = ", ".join(KINDS)
        return f"is a `{printable(config.type)}`, and robotd runs only {kinds}. Use LeRobot's own commands."
    if config.use_peft or ((folder / "adapter_config.json").exists() and not (folder / WEIGHTS).exists()):
        return "is a LoRA adapter, which lacks its base model's weights. Merge the two, and save the result."
    if config.adapt_to_pi_aloha:
        return "converts its joints for an Aloha robot. Train it without `adapt_to_pi_aloha`."
    if ACTION not in config.output_features:
        return "has no action among its outputs. Give a trained policy."
    for name, feature in config.input_features.items():
        if name != STATE and not (feature.type == "VISUAL" and len(feature.shape) == 3):
            return f"needs `{printable(name)}`, which robotd cannot give it. Train it without that."
    return None


def _load(path: Path, type: Any) -> Any:
    """LeRobot's files have many more keys than those that matter here."""
    try:
        return msgspec.json.decode(files.read_text(path, "the checkpoint's file"), type=type)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, printable(str(error), 200)) from None


def _steps(path: Path) -> dict[str, _Step]:
    if not path.exists():
        step = "If LeRobot before 0.4 wrote it, convert it with LeRobot's migrate_policy_normalization."
        raise SetupError(f"{files.describe('the checkpoint lacks', path)}. {_AGAIN} {step}")
    return {step.registry_name: step for step in _load(path, _Pipeline).steps}


def _statistics(
    folder: Path, config: _Config, step: _Step | None, key: str, kind: str
) -> dict[str, tuple[int, ...]]:
    """The shape of each feature of the dataset. Raises SetupError if `key` could not be normalised."""
    tensors = _tensors(folder / Path(step.state_file).name) if step and step.state_file else {}
    mode = (step.config.norm_map if step else config.normalization_mapping).get(kind, "IDENTITY")
    used = key in config.input_features or key in config.output_features
    if used and any(f"{key}.{name}" not in tensors for name in _STATISTICS.get(mode, ())):
        fact = f"has no statistics of `{key}`, so its numbers would not be the robot's."
        step_next = "A base model must first be fine-tuned on your dataset."
        raise SetupError(f"{files.describe('checkpoint', folder)} {fact} {step_next}")
    wanted = {name for names in _STATISTICS.values() for name in names}
    return {name.rpartition(".")[0]: it for name, it in tensors.items() if name.rpartition(".")[2] in wanted}


def _tensors(path: Path) -> dict[str, tuple[int, ...]]:
    """The shapes in a safetensors file, which must be as long as its header says."""
    if not path.is_file():
        raise SetupError(f"{files.describe('the checkpoint lacks', path)}. {_AGAIN}")
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = file.read(length) if length <= _MAX_HEADER_BYTES else b""
        tensors, size = msgspec.json.decode(header, type=dict[str, _Tensor | None]), path.stat().st_size
    except OSError as error:
        raise SetupError(f"{files.describe('file', path)} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise _damaged(path, "it holds no tensors, and may be a pointer of Git LFS") from None
    found = {name: it for name, it in tensors.items() if it and name != "__metadata__"}
    whole = 8 + length + max((it.data_offsets[1] for it in found.values()), default=0)
    if size != whole:
        raise _damaged(path, f"it has {size} bytes, and should have {whole}")
    return {name: it.shape for name, it in found.items()}


def _damaged(path: Path, fault: str) -> SetupError:
    return SetupError(f"{files.describe('file', path)} is damaged: {fault}. {_AGAIN}")
