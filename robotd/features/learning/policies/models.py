"""The two kinds of model. Each takes one observation, and gives the next action of its current chunk."""

from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from robotd.common.confinement import may_write_code, spare_cores
from robotd.common.errors import Refusal
from robotd.common.schema import printable
from robotd.features.learning.policies.manifest import Manifest

_STATE = "observation.state"


class Model(Protocol):
    def act(self, state: Sequence[float], jpegs: Mapping[str, bytes], task: str) -> Sequence[float]: ...


def load_model(folder: Path, manifest: Manifest, device: str) -> Model:
    """Raises Refusal, or ModuleNotFoundError."""
    path = folder / manifest.model
    if not path.exists():
        raise _unfit(f"{printable(str(path), 400)} does not exist")
    try:
        return _Onnx(path, manifest, device) if manifest.kind == "onnx" else _LeRobot(path, manifest, device)
    except ModuleNotFoundError as error:
        if manifest.kind == "onnx":
            raise
        raise Refusal(
            "policy.library",
            f"A LeRobot checkpoint needs the package {error.name}. Name the Python of LeRobot's environment "
            "in `learning.lerobot_python`, or with --python.",
        ) from None
    except Refusal:
        raise
    except Exception as error:
        raise _unfit(f"The model cannot be loaded: {printable(str(error), 300)}") from None


class _Onnx:
    """Its first output is one action, or a chunk of them, which is played out before it is asked again."""

    def __init__(self, path: Path, manifest: Manifest, device: str) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = spare_cores()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        provider = "CPUExecutionProvider" if device == "cpu" else f"{device.upper()}ExecutionProvider"
        if provider not in onnxruntime.get_available_providers():
            raise Refusal("policy.library", f"This ONNX Runtime has no {provider}. Choose another device.")
        self._session = onnxruntime.InferenceSession(str(path), options, [provider])
        self._shapes = {it.name: it.shape for it in self._session.get_inputs()}
        self._states = [name for name in self._shapes if name not in manifest.cameras]
        if len(self._states) != bool(manifest.observation) or manifest.cameras.keys() - self._shapes.keys():
            inputs = printable(", ".join(self._shapes), 300)
            raise _unfit(f"The model's inputs are {inputs}. All but the observation's must be in `cameras`")
        for name in self._states:
            _require_size("observation", manifest.observation, self._shapes[name][-1])
        self._chunk: deque[list[float]] = deque()

    def act(self, state: Sequence[float], jpegs: Mapping[str, bytes], task: str) -> Sequence[float]:
        if not self._chunk:
            inputs = {name: _picture(jpeg, self._shapes[name]) for name, jpeg in jpegs.items()}
            inputs |= {
                name: np.array(state, np.float32, ndmin=len(self._shapes[name])) for name in self._states
            }
            output = np.atleast_1d(self._session.run(None, inputs)[0])
            self._chunk.extend(output.reshape(-1, output.shape[-1]).tolist())
        return self._chunk.popleft()


class _LeRobot:
    """Any kind of policy that LeRobot has, with the checkpoint's own normalisation and queue of actions."""

    def __init__(self, path: Path, manifest: Manifest, device: str) -> None:
        import lerobot  # noqa: F401  first, so that its absence is what is reported
        import torch
        from lerobot.configs.policies import PreTrainedConfig
        from lerobot.policies.factory import get_policy_class, make_pre_post_processors

        torch.set_num_threads(spare_cores())
        torch.backends.mkldnn.enabled = may_write_code()
        self._torch, config = torch, PreTrainedConfig.from_pretrained(path)
        config.device = device
        if hasattr(config, "pretrained_backbone_weights"):
            config.pretrained_backbone_weights = None  # a download, which the checkpoint would overwrite
        self._shapes = {name: it.shape for name, it in config.input_features.items()}
        if self._shapes.keys() - {_STATE} != manifest.cameras.keys():
            inputs = printable(", ".join(self._shapes), 300)
            raise _unfit(f"The model's inputs are {inputs}. All but {_STATE} must be in `cameras`")
        _require_size("observation", manifest.observation, self._shapes.get(_STATE, (0,))[0])
        _require_size("action", manifest.action, config.action_feature.shape[0])
        self._policy = get_policy_class(config.type).from_pretrained(path, config=config)
        self._before, self._after = make_pre_post_processors(
            config, str(path), preprocessor_overrides={"device_processor": {"device": device}}
        )
        # The first call is by far the slowest, and belongs to the time for loading.
        self._infer({name: np.zeros((1, *shape), np.float32) for name, shape in self._shapes.items()}, "")
        for part in (self._policy, self._before, self._after):
            part.reset()

    def act(self, state: Sequence[float], jpegs: Mapping[str, bytes], task: str) -> Sequence[float]:
        inputs = {name: _picture(jpeg, self._shapes[name]) for name, jpeg in jpegs.items()}
        return self._infer(inputs | ({_STATE: np.array([state], np.float32)} if state else {}), task)

    def _infer(self, inputs: Mapping[str, Any], task: str) -> list[float]:
        batch = {name: self._torch.from_numpy(value) for name, value in inputs.items()}
        with self._torch.inference_mode():
            action = self._policy.select_action(self._before(batch | {"task": task, "robot_type": ""}))
            return list(self._after(action).flatten().tolist())


def _picture(jpeg: bytes, shape: Sequence[object]) -> NDArray[np.float32]:
    """A batch of one: red, green and blue planes from 0 to 1, at the model's size if it has one."""
    import cv2

    pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise Refusal("camera.corrupt", "A camera sent a damaged picture. Try again.")
    height, width = shape[-2:]
    if isinstance(height, int) and isinstance(width, int):
        pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    return np.ascontiguousarray(pixels[None, :, :, ::-1].transpose(0, 3, 1, 2), np.float32) / np.float32(255)


def _require_size(field: str, keys: Sequence[str], size: object) -> None:
    if isinstance(size, int) and size != len(keys):
        raise _unfit(f"The model's {field} has {size} numbers, and `{field}` has {len(keys)} keys")


def _unfit(fact: str) -> Refusal:
    return Refusal("policy.invalid", f"{fact.rstrip('.')}. Correct the policy's folder or its manifest.")
