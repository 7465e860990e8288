"""A checkpoint's files, as LeRobot writes them for a fine-tune of SmolVLA. tests/lerobot runs real ones."""

import json
import math
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from robotd.client.readings import JOINTS
from robotd.common.errors import Refusal, SetupError
from robotd.features.learning.policies import folder
from robotd.features.learning.policies.describe import describe
from robotd.features.learning.policies.manifest import save_manifest
from robotd.features.learning.policies.supervisor import task_for

PICTURE = "observation.images."
HEAD, WRIST = f"{PICTURE}head", f"{PICTURE}right_wrist"
PRE, POST = "policy_preprocessor.json", "policy_postprocessor.json"


def write_tensors(path, shapes):
    header, size = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        offsets = [size, size := size + 4 * math.prod(shape)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(size))


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def edit(name, **changes):
    return lambda path: write_json(path / name, json.loads((path / name).read_text()) | changes)


def add_step(name, step, **config):
    def add(path):
        steps = json.loads((path / name).read_text())["steps"]
        edit(name, steps=[*steps, {"registry_name": step, "config": config}])(path)

    return add


def write_tasks(dataset, *tasks):
    pq.write_table(pa.table({"task_index": range(len(tasks)), "task": tasks}), dataset / "meta/tasks.parquet")


@pytest.fixture
def dataset(tmp_path):
    joints = {"names": [f"{arm}_{joint}.pos" for arm in ("left", "right") for joint in JOINTS]}
    features = {"observation.state": joints, "action": joints, HEAD: {}, WRIST: {}, f"{PICTURE}unused": {}}
    write_json(tmp_path / "dataset/meta/info.json", {"fps": 30, "features": features})
    write_tasks(tmp_path / "dataset", "Lift the cup.")
    return tmp_path / "dataset"


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    cached = tmp_path / "hub/models--maker--vlm"
    for name in ("tokenizer_config.json", "tokenizer.json", "config.json", "model.safetensors"):
        write_json(cached / "snapshots/abc" / name, {})
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("abc")

    path = tmp_path / "pretrained_model"
    inputs = {f"{PICTURE}camera{n}": {"type": "VISUAL", "shape": [3, 256, 256]} for n in (1, 2, 3)}
    config = {
        "type": "smolvla",
        "input_features": inputs | {"observation.state": {"type": "STATE", "shape": [6]}},
        "output_features": {"action": {"type": "ACTION", "shape": [12]}},
        "max_state_dim": 32,
        "vlm_model_name": "maker/vlm",
    }
    write_json(path / "config.json", config)
    write_tensors(path / "model.safetensors", {"weight": [8]})
    shapes = {"observation.state": [12], "action": [12], HEAD: [3, 1, 1], WRIST: [3, 1, 1]}
    statistics = {f"{key}.{name}": shape for key, shape in shapes.items() for name in ("mean", "std")}
    scaled = {"config": {"norm_map": {"STATE": "MEAN_STD", "ACTION": "MEAN_STD"}}}
    for name, step in ((PRE, "normalizer_processor"), (POST, "unnormalizer_processor")):
        write_tensors(path / step, statistics)
        write_json(path / name, {"steps": [{"registry_name": step, "state_file": step, **scaled}]})
    renames = {HEAD: f"{PICTURE}camera1", WRIST: f"{PICTURE}camera2"}
    add_step(PRE, "rename_observations_processor", rename_map=renames)(path)
    add_step(PRE, "tokenizer_processor", tokenizer_name="maker/vlm")(path)
    return path


@pytest.fixture
def policy(checkpoint, dataset):
    return describe(checkpoint, dataset, "left", True, None)


def test_a_fine_tune_is_described_by_its_dataset_and_not_by_its_base_model(policy):
    manifest = policy.manifest
    assert manifest.cameras == {HEAD: "head", WRIST: "right"}
    assert len(manifest.observation) == 12 and manifest.action[-1] == "right_arm_gripper.pos"
    assert task_for(policy, None) == task_for(policy, " ") == "Lift the cup."


def test_a_model_that_reads_a_task_is_never_given_an_empty_one(checkpoint, dataset):
    write_tasks(dataset, "Lift the cup.", "Drop the cup.")
    describe(checkpoint, dataset, "left", True, None)
    policy = folder.read_policy(checkpoint)
    for blank in (None, "", " \n"):
        with pytest.raises(Refusal, match="needs its task"):
            task_for(policy, blank)
    assert task_for(policy, "Drop the cup.") == "Drop the cup."


def test_the_tokenizer_goes_with_the_policy(policy, checkpoint, tmp_path):
    def installed(name):
        copy = folder.install(checkpoint, tmp_path / "robot", name) / "tokenizer_copy"
        return sorted(path.name for path in copy.iterdir())

    (tmp_path / "hub").rename(tmp_path / "elsewhere")
    assert installed("carried") == ["config.json", "tokenizer.json", "tokenizer_config.json"]
    shutil.rmtree(checkpoint / "tokenizer_copy")
    with pytest.raises(SetupError, match="hf download maker/vlm"):
        installed("lacking")
    (tmp_path / "elsewhere").rename(tmp_path / "hub")
    assert installed("cached") == ["config.json", "tokenizer.json", "tokenizer_config.json"]
    assert folder.names(tmp_path / "robot") == ["cached", "carried"]


def cut(name):
    return lambda path: (path / name).write_bytes((path / name).read_bytes()[:-4])


def remove(name):
    return lambda path: (path / name).unlink()


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (cut("model.safetensors"), "and should have"),
        (cut("unnormalizer_processor"), "and should have"),
        (cut("config.json"), "config.json is damaged"),
        (lambda path: (path / "model.safetensors").write_text("version https://git-lfs"), "Git LFS"),
        (lambda path: (path / "model.safetensors").write_text(""), "no tensors"),
        (remove("model.safetensors"), "lacks .*model.safetensors"),
        (remove("normalizer_processor"), "lacks .*normalizer"),
        (remove(POST), f"lacks .*{POST}"),
        (lambda path: (path / "model.safetensors").rename(path / "adapter_config.json"), "LoRA"),
        (edit("config.json", use_peft=True), "LoRA"),
        (edit("config.json", type="groot"), "runs only act"),
        (edit("config.json", adapt_to_pi_aloha=True), "Aloha"),
        (edit("config.json", max_state_dim=8), "another size"),
        (edit("config.json", output_features={"action": {"type": "ACTION", "shape": [6]}}), "another size"),
        (edit("config.json", input_features={"force": {"type": "ENV", "shape": [1]}}), "needs `force`"),
        (edit("config.json", use_relative_actions=True), "disagree"),
        (add_step(PRE, "relative_actions_processor", enabled=True), "disagree"),
        (
            lambda path: write_tensors(path / "unnormalizer_processor", {"so100.action.mean": [6]}),
            "fine-tuned",
        ),
    ],
)
def test_a_checkpoint_that_cannot_be_run_rightly_is_refused(policy, checkpoint, tmp_path, spoil, said):
    spoil(checkpoint)
    with pytest.raises(SetupError, match=said):
        folder.install(checkpoint, tmp_path / "robot", "cups")
    assert not folder.names(tmp_path / "robot")
    with pytest.raises(Refusal, match=said):
        folder.find(tmp_path, checkpoint.name)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"cameras": {HEAD: "head"}}, f"trained with the pictures .{HEAD}, {WRIST}"),
        ({"cameras": {HEAD: "head", WRIST: "right", f"{PICTURE}camera3": "left"}}, "trained with"),
        ({"observation": ("left_arm_gripper.pos",)}, "observation has 12 numbers"),
        ({"relative": ("left_arm_gripper.pos",)}, "Remove `relative`"),
    ],
)
def test_a_manifest_must_show_the_model_what_it_was_trained_on(policy, checkpoint, fields, said):
    add_step(PRE, "relative_actions_processor", enabled=True)(checkpoint)
    add_step(POST, "absolute_actions_processor", enabled=True)(checkpoint)
    assert folder.read_policy(checkpoint) == policy
    save_manifest(checkpoint, replace(policy.manifest, **fields))
    with pytest.raises(SetupError, match=said):
        folder.read_policy(checkpoint)
