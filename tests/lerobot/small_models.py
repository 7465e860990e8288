"""Runs in LeRobot's environment: LeRobot's own classes, made small and with random weights.

`base FOLDER` writes a SmolVLA to fine-tune. `compare FOLDER` prints how robotd runs each kind beside LeRobot.
"""

import json
import shutil
import sys
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np
import torch
from huggingface_hub import constants
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, SmolVLMConfig, SmolVLMForConditionalGeneration

from robotd.client.readings import JOINTS
from robotd.common.errors import SetupError
from robotd.features.learning.policies.inference import Seen
from robotd.features.learning.policies.manifest import Manifest
from robotd.features.learning.policies.models import load_model

VLM, PALIGEMMA = "test/small-vlm", "google/paligemma-3b-pt-224"
STATE, HEAD, CAMERA = "observation.state", "observation.images.head", "observation.images.camera"
KEYS = tuple(f"{arm}_arm_{joint}.pos" for arm in ("left", "right") for joint in JOINTS)
TASK = "Lift the cup."

_RESNET = {"pretrained_backbone_weights": None}
_CHUNK = {"chunk_size": 8, "n_action_steps": 4}
_ACT = _RESNET | {
    "dim_model": 16,
    "dim_feedforward": 16,
    "n_heads": 2,
    "n_encoder_layers": 1,
    "use_vae": False,
}
_PI = _CHUNK | {"image_resolution": (28, 28), "num_inference_steps": 2, "use_relative_actions": True}
_PI |= {"action_feature_names": list(KEYS)}
_SMOLVLA = {"vlm_model_name": VLM, "load_vlm_weights": True, "num_vlm_layers": 2, "num_steps": 2}
_SMOLVLA |= {"resize_imgs_with_padding": (64, 64)}
KINDS = {
    "act": _ACT | _CHUNK,
    "act ensembled": _ACT | {"chunk_size": 8, "n_action_steps": 1, "temporal_ensemble_coeff": 0.01},
    "diffusion": _RESNET
    | {"down_dims": (16, 32), "horizon": 8, "n_action_steps": 4, "num_inference_steps": 2},
    "vqbet": _RESNET | {"crop_shape": (40, 40), "gpt_n_layer": 1},
    "smolvla": _SMOLVLA | _CHUNK,
    "pi0": _PI,
    "pi05": _PI,
}


def cache(name):
    """A folder of the hub's cache, with a tokenizer of a few words."""
    model = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    (model / "refs").mkdir(parents=True, exist_ok=True)
    (model / "refs/main").write_text("0" * 40)
    special = {"fake_image_token": "<fake>", "global_image_token": "<global>", "image_token": "<image>"}
    words = ["<pad>", "<unk>", *special.values(), "Lift", "Drop", "the", "cup", "."]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", extra_special_tokens=special
    )
    wrapped.save_pretrained(folder := model / "snapshots" / ("0" * 40))
    return folder


def cache_backbones():
    (cache(PALIGEMMA) / "config.json").write_text("{}")
    folder, size = cache(VLM), {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    text = size | {"num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16, "vocab_size": 16}
    vision = size | {"num_hidden_layers": 1, "image_size": 64, "patch_size": 16}
    config = SmolVLMConfig(text_config=text | {"pad_token_id": 0}, vision_config=vision, pad_token_id=0)
    SmolVLMForConditionalGeneration(config).save_pretrained(folder)
    processors = {"processor_class": "SmolVLMProcessor", "image_processor_type": "SmolVLMImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(processors))


def shrink(kind):
    """The pi0 family's sizes are constants of its source."""
    source = import_module(f"lerobot.policies.{kind}.modeling_{kind}")
    source.get_gemma_config = lambda _: source.GemmaConfig(16, 1, 16, 8, 1, 8)
    whole = source.PaliGemmaForConditionalGenerationWithPiGemma

    def small(config):
        sizes = dict.fromkeys(("hidden_size", "intermediate_size", "projection_dim"), 16)
        config.vision_config.update(sizes | {"num_hidden_layers": 1, "num_attention_heads": 2})
        return whole(config=config)

    source.PaliGemmaForConditionalGenerationWithPiGemma = small


def save(folder, kind, fields, inputs, actions, statistics, renames):
    inputs = {
        name: PolicyFeature(FeatureType.STATE if name == STATE else FeatureType.VISUAL, shape)
        for name, shape in inputs.items()
    }
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (actions,))}
    config = make_policy_config(kind, device="cpu", input_features=inputs, output_features=outputs, **fields)
    get_policy_class(kind)(config).save_pretrained(folder)
    before, after = make_pre_post_processors(config, dataset_stats=statistics)
    before.steps[0].rename_map = renames
    before.save_pretrained(folder)
    after.save_pretrained(folder)
    return before, after


def base_inputs():
    """As lerobot/smolvla_base has them: one arm, and three square cameras."""
    return {STATE: (6,)} | {f"{CAMERA}{number}": (3, 256, 256) for number in (1, 2, 3)}


def compare(folder, name):
    kind, rng = name.split()[0], np.random.default_rng(0)
    if kind.startswith("pi"):
        shrink(kind)
    reads = kind in ("smolvla", "pi0", "pi05")
    spread = {"mean": 1.0, "std": 3.0, "min": -9.0, "max": 9.0, "q01": -8.0, "q99": 8.0}
    statistics = {
        key: {what: torch.full(shape, value) for what, value in spread.items()}
        for key, shape in {STATE: (12,), "action": (12,), HEAD: (3, 1, 1)}.items()
    }
    inputs = base_inputs() if reads else {STATE: (12,), HEAD: (3, 48, 64)}
    before, after = save(
        folder, kind, KINDS[name], inputs, 12, statistics, {HEAD: f"{CAMERA}2"} if reads else {}
    )
    manifest = Manifest(
        version=1,
        kind="lerobot",
        model=".",
        rate_hz=30,
        observation=KEYS,
        action=KEYS,
        cameras={HEAD: "head"},
    )
    theirs, ours = get_policy_class(kind).from_pretrained(folder).eval(), load_model(folder, manifest, "cpu")

    # LeRobot's own loop, with the robot kept still once a chunk has begun, so that no offsets add up.
    pictures = rng.integers(0, 256, (2, 48, 64, 3), np.uint8)
    seen = [Seen(rng.uniform(-40, 40, 12).tolist(), {HEAD: cv2.imencode(".png", it)[1]}) for it in pictures]

    def act(index):
        frame = {STATE: np.float32(seen[index].state), HEAD: pictures[index, :, :, ::-1].copy()}
        batch = before(prepare_observation_for_inference(frame, torch.device("cpu"), TASK, ""))
        return after(theirs.select_action(batch))[0].tolist()

    for _ in range(4 * (kind == "diffusion")):
        act(0)  # a whole chunk, so that its next begins with a history
    torch.manual_seed(1)
    expected = [act(1) for _ in range(4)]
    torch.manual_seed(1)
    rows = [
        row
        for _ in range(1 if ours.trusted_steps else 4)
        for row in ours.predict(seen[-ours.history :], TASK)
    ]
    torch.manual_seed(1)
    found = {
        "off": np.abs(np.subtract(rows[:4], expected)).max(),
        "rows": len(rows),
        "reads_task": reads and ours.predict(seen[-1:], "Drop the cup.") != rows,
        "refusals": [],
    }

    weights = {key: tensor.clone() for key, tensor in load_file(folder / "model.safetensors").items()}
    last = max(key for key in weights if key.endswith(".bias"))
    fewer = {key: tensor for key, tensor in weights.items() if key != last}
    for spoilt in (fewer, weights | {last: weights[last] * torch.nan}, weights | {last: torch.zeros(1, 1)}):
        save_file(spoilt, folder / "model.safetensors")
        try:
            load_model(folder, manifest, "cpu")
        except SetupError as error:
            found["refusals"].append(str(error))
    shutil.rmtree(folder)
    return found


if __name__ == "__main__":
    command, where = sys.argv[1], Path(sys.argv[2])
    torch.manual_seed(0)
    cache_backbones()
    if command == "base":
        save(
            where, "smolvla", _SMOLVLA | {"chunk_size": 30, "n_action_steps": 30}, base_inputs(), 6, None, {}
        )
    else:
        print(json.dumps({name: compare(where, name) for name in sys.argv[3:] or KINDS}))
