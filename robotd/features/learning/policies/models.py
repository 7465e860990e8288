"""The two kinds of model. Each takes observations, and gives a chunk of one or more actions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robotd.common.confinement import spare_cores
from robotd.common.errors import Refusal, SetupError
from robotd.common.schema import printable
from robotd.features.learning.policies.folder import checkpoint_of
from robotd.features.learning.policies.inference import Model, Seen
from robotd.features.learning.policies.manifest import Manifest
from robotd.features.learning.policies.pictures import planes


def load_model(folder: Path, manifest: Manifest, device: str) -> Model:
    """Raises Refusal, SetupError or ModuleNotFoundError."""
    path = folder / manifest.model
    if not path.exists():
        raise _unfit(f"{printable(str(path), 400)} does not exist")
    try:
        if (checkpoint := checkpoint_of(folder, manifest)) is None:
            return _Onnx(path, manifest, device)
        import lerobot  # noqa: F401  first, so that its absence is what is reported

        from robotd.features.learning.policies.lerobot_model import LeRobotModel

        return LeRobotModel(path, checkpoint, manifest, device)
    except ImportError as error:
        if manifest.kind == "onnx":
            raise
        raise Refusal(
            "policy.library",
            f"A LeRobot checkpoint needs a package: {printable(str(error), 300).rstrip('.')}. "
            "Name the Python of LeRobot's environment in `learning.lerobot_python`, or with --python.",
        ) from None
    except (Refusal, SetupError):
        raise
    except Exception as error:
        raise _unfit(f"The model cannot be loaded: {printable(str(error), 300)}") from None


class _Onnx:
    """Its first output is one action, or a chunk of them."""

    history = 1
    trusted_steps: int | None = None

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
            size, keys = self._shapes[name][-1], len(manifest.observation)
            if isinstance(size, int) and size != keys:
                raise _unfit(f"The model's observation has {size} numbers, and `observation` has {keys} keys")

    def predict(self, seen: Sequence[Seen], task: str) -> Sequence[Sequence[float]]:
        state, jpegs = seen[-1]
        inputs = {name: planes(jpeg, self._shapes[name][-2:]) for name, jpeg in jpegs.items()}
        inputs |= {name: np.array(state, np.float32, ndmin=len(self._shapes[name])) for name in self._states}
        output = np.atleast_1d(self._session.run(None, inputs)[0])
        return list(output.reshape(-1, output.shape[-1]).tolist())


def _unfit(fact: str) -> Refusal:
    return Refusal("policy.invalid", f"{fact.rstrip('.')}. Correct the policy's folder or its manifest.")
