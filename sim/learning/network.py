"""The policy's network, how it is fitted, and its ONNX file. It is affine maps and SiLU, and nothing else."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.features.learning.policies.manifest import Manifest, load_manifest, save_manifest
from sim.learning.tasks import MODEL, Array, Task, full_scale, task_of

HIDDEN = (128, 128, 128)
_BATCH = 256
_REPORT_EVERY = 250
_PRODUCER, _VERSION = "robotd train", 1
_MAX_BYTES = 1 << 20
# In an observation's own units: an input that varies by less than this is not magnified any further.
_LEAST_SPREAD = {".pos": 2.0, ".x": 0.01, ".y": 0.01, ".z": 0.01}


class Network:
    """From an observation to the environment's action. `whiten` is set from data once, and not learned."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, inputs = manifest, len(manifest.observation)
        self.whiten = torch.nn.Linear(inputs, inputs).requires_grad_(False)
        sizes = (inputs, *HIDDEN)
        self.hidden = torch.nn.Sequential()
        for before, after in zip(sizes, HIDDEN, strict=False):
            self.hidden.extend([torch.nn.Linear(before, after), torch.nn.SiLU()])
        self.head = torch.nn.Linear(HIDDEN[-1], len(manifest.action))

    def __call__(self, observation: Array) -> Array:
        with torch.no_grad():
            action: Array = self.head(self.hidden(self.whiten(torch.from_numpy(observation)))).numpy()
        return action.clip(-1, 1)

    def scale_to(self, observations: Array) -> None:
        """Joints move together, and a grasp depends on the little by which they differ from their habit."""
        keys = self.manifest.observation
        least = [next(size for end, size in _LEAST_SPREAD.items() if key.endswith(end)) for key in keys]
        mean, spread = observations.mean(0, dtype=float), np.maximum(observations.std(0, dtype=float), least)
        variances, axes = np.linalg.eigh(np.cov((observations - mean) / spread, rowvar=False))
        matrix = (axes / np.sqrt(variances + 0.01)).T / spread
        matrix[variances < 1e-6] = 0  # nothing can be learned of what never varied
        self.whiten.weight.copy_(torch.from_numpy(matrix))
        self.whiten.bias.copy_(torch.from_numpy(-matrix @ mean))

    def fit(
        self, observations: Array, actions: Array, steps: int, rate: float, told: Callable[[int, float], None]
    ) -> None:
        """`told` gets the number of steps since it was last called, and their mean loss."""
        inputs, wanted = self.whiten(torch.from_numpy(observations)), torch.from_numpy(actions)
        optimiser = torch.optim.Adam([*self.hidden.parameters(), *self.head.parameters()], rate, fused=True)
        losses = []
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 100, 1 - step / steps)
            batch = torch.randint(len(inputs), (_BATCH,))
            guessed = self.head(self.hidden(inputs[batch]))
            loss = torch.nn.functional.smooth_l1_loss(guessed, wanted[batch], beta=0.05)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
            if len(losses) == _REPORT_EVERY or step + 1 == steps:
                told(len(losses), sum(losses) / len(losses))
                losses = []

    def layers(self) -> list[torch.nn.Linear]:
        return [self.whiten, *self.hidden[::2], self.head]

    def save(self, folder: Path) -> None:
        """As a policy that can be installed. Raises OSError."""
        manifest, layers, flowing = self.manifest, self.layers(), "observation"
        values = {"low": np.float32(-1), "high": np.float32(1), "scale": full_scale(manifest.action)}
        nodes = []
        for index, layer in enumerate(layers):
            values[f"weight{index}"], values[f"bias{index}"] = (
                part.detach().numpy() for part in (layer.weight, layer.bias)
            )
            fed, flowing = [flowing, f"weight{index}", f"bias{index}"], f"sum{index}"
            nodes.append(helper.make_node("Gemm", fed, [flowing], transB=1))
            if 0 < index < len(layers) - 1:
                nodes.append(helper.make_node("Sigmoid", [flowing], [f"gate{index}"]))
                nodes.append(helper.make_node("Mul", [flowing, f"gate{index}"], [flowing := f"out{index}"]))
        nodes.append(helper.make_node("Clip", [flowing, "low", "high"], ["share"]))
        nodes.append(helper.make_node("Mul", ["share", "scale"], ["action"]))
        graph = helper.make_graph(
            nodes,
            "policy",
            [helper.make_tensor_value_info("observation", TensorProto.FLOAT, [1, len(manifest.observation)])],
            [helper.make_tensor_value_info("action", TensorProto.FLOAT, [1, len(manifest.action)])],
            [numpy_helper.from_array(np.asarray(value), name) for name, value in values.items()],
        )
        model = helper.make_model(
            graph,
            producer_name=_PRODUCER,
            model_version=_VERSION,
            ir_version=8,
            opset_imports=[helper.make_opsetid("", 17)],
        )
        files.write_atomic(folder / MODEL, model.SerializeToString(), 0o644)
        save_manifest(folder, manifest)


def load(folder: Path) -> tuple[Task, Network]:
    """A policy that `save` wrote. Raises SetupError."""
    manifest = load_manifest(folder)
    task, network, path = task_of(manifest), Network(manifest), folder / manifest.model
    foreign = SetupError(
        f"{folder} was not made by this version of `robotd train`, so it cannot be trained further. "
        "Start from one that `robotd train clone` wrote."
    )
    shape = ("kind", "observation", "action", "relative", "relative_to", "units")
    if any(getattr(manifest, field) != getattr(task.manifest, field) for field in shape):
        raise foreign
    try:
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise foreign
        model = onnx.load_model_from_string(path.read_bytes())
        if (model.producer_name, model.model_version) != (_PRODUCER, _VERSION):
            raise foreign
        values = {it.name: np.frombuffer(it.raw_data, "<f") for it in model.graph.initializer}
        for index, layer in enumerate(network.layers()):
            for name, part in (("weight", layer.weight), ("bias", layer.bias)):
                part.data.copy_(torch.tensor(values[f"{name}{index}"].reshape(part.shape)))
    except (DecodeError, LookupError, ValueError):
        raise foreign from None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
    if not all(np.isfinite(value).all() for value in values.values()):
        raise SetupError(f"{path} has weights that are not numbers. Train it again.")
    return task, network
