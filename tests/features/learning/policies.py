"""Small ONNX policies whose every output is known."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from robotd.features.learning.policies.manifest import Manifest, save_manifest


def write_policy(folder: Path, chunk: Sequence[Sequence[float]], gain: float = 0.0, **fields: Any) -> Path:
    """It plays `chunk`, plus `gain` times the sum of its observation. `fields` are the manifest's."""
    manifest = Manifest(version=1, kind="onnx", model="policy.onnx", rate_hz=30, **fields)
    constants = {"chunk": np.array([chunk], np.float32), "gain": np.array(gain, np.float32)}
    nodes = [
        helper.make_node("ReduceSum", ["state"], ["sum"]),
        helper.make_node("Mul", ["sum", "gain"], ["offset"]),
        helper.make_node("Add", ["chunk", "offset"], ["action"]),
    ]
    inputs = {"state": [1, len(manifest.observation)]} | {name: [1, 3, 24, 32] for name in manifest.cameras}
    graph = helper.make_graph(
        nodes,
        "policy",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info("action", TensorProto.FLOAT, constants["chunk"].shape)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    folder.mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, folder / manifest.model)
    save_manifest(folder, manifest)
    return folder
