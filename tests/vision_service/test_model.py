"""The real detector on the simulator's frames, and our pass through the model beside the library's own."""

import io

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageOps

from robotd.common.errors import Refusal
from robotd.common.remote_service import RemoteService
from robotd.features.cameras.vision_client import VisionClient
from sim.cameras.render import Renderer
from sim.harness.vision import serving
from sim.rig import Rig
from sim.scene import Prop, Scene
from tests.vision_service.kit import in_loop, picture, saved
from vision_service.backends import owl
from vision_service.backends.owl import Owl
from vision_service.backends.pipeline import Pipeline
from vision_service.boxes import Box
from vision_service.cli import DEFAULT_MODEL
from vision_service.errors import Problem

pytestmark = pytest.mark.heavy

PROPS = (Prop("cup", "blue", (2.6, 1.0, 0.85)), Prop("bottle", "red", (2.65, 1.4, 0.85)))


def frames(**scene):
    rig = Rig(start_pose=(2.1, 1.2, 0), start_joints_deg={"head_motor_2": 30}, scene=Scene(**scene))
    renderer = Renderer(rig.world.mjcf)
    try:
        return renderer.jpeg("head", rig.world.data.qpos), renderer.pixels("head", rig.world.data.qpos)
    finally:
        renderer.close()


@pytest.mark.usefixtures("gl")
@pytest.mark.timeout(1000)  # The first run downloads the model.
@in_loop
async def test_the_real_detector_finds_a_rendered_cup_through_http():
    (jpeg, pixels), (without, bare) = frames(props=PROPS), frames(props=PROPS, cup_m=None)
    rows, columns = np.nonzero((pixels != bare).any(axis=2))
    truth = Box(columns.min() / 640, rows.min() / 480, (columns.max() + 1) / 640, (rows.max() + 1) / 480)
    grey = saved(ImageOps.grayscale(Image.open(io.BytesIO(jpeg))))

    def overlap(found):
        return Box.around(found.cx, found.cy, found.w, found.h).iou(truth)

    with serving("transformers") as url:
        async with VisionClient(RemoteService((url,), timeout_s=120)) as client:
            seen = await client.detect(jpeg, ["the red cup", "blue cup", "green cup"], max_looks=1)
            assert (seen.backend, seen.model) == ("transformers", DEFAULT_MODEL)
            assert sorted(found.name for found in seen.detections) == ["blue cup", "the red cup"]
            assert overlap(seen.best("the red cup")) > 0.85
            assert overlap(seen.best("blue cup")) == 0

            assert (await client.detect(without, ["red cup"])).detections == ()
            seen = await client.detect(grey, ["cup", "red cup"], max_looks=1)
            assert max(map(overlap, seen.detections)) > 0.85 and not seen.best("red cup")
            assert {"cup", "bottle"} <= set(await client.describe(jpeg))
            with pytest.raises(Refusal, match=r"vision\.rejected: .*fewer words"):
                await client.detect(saved(picture().resize((64, 16))), ["a b " * 20])


@pytest.fixture(scope="module", params=["OwlViT", "Owlv2"])
def folder(request, tmp_path_factory):
    """A tiny model with random weights."""
    torch.manual_seed(0)
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{request.param}Config")(
        text_config=tower, vision_config=tower | {"image_size": 128, "patch_size": 16}, projection_dim=32
    )
    model = getattr(transformers, f"{request.param}ForObjectDetection")(config)
    for weights in model.parameters():
        if weights.ndim > 1:
            torch.nn.init.normal_(weights, std=0.1)
    path = tmp_path_factory.mktemp("model")
    model.save_pretrained(path)
    processor = transformers.AutoProcessor.from_pretrained(DEFAULT_MODEL)
    processor.image_processor.size = {"height": 128, "width": 128}
    processor.save_pretrained(path)
    return str(path)


def numbers(candidates):
    return np.array([(*found.box, found.confidence) for found in candidates])


@torch.inference_mode()
def test_a_square_picture_gives_the_librarys_own_numbers(folder):
    engine, image = Owl(folder, "cpu", False, ["bowl"]), picture().resize((128, 128))
    texts = ["a photo of the cup.", "a photo of the big red ball."]
    processor = transformers.AutoProcessor.from_pretrained(folder)
    theirs = engine.detector(**processor(text=[texts], images=image, return_tensors="pt"))
    ((features, boxes),) = engine.see([engine.prepare(image)])
    scores = engine.scores(features, engine.embeddings(["cup", "big red ball"]))
    assert torch.allclose(boxes, theirs.pred_boxes[0], atol=1e-4)
    assert torch.allclose(scores, theirs.logits[0].sigmoid(), atol=1e-4)


def test_a_batch_of_unlike_pictures_gives_each_its_own_answer(folder, monkeypatch):
    monkeypatch.setattr(owl, "CACHED_NAMES", 2)
    engine = Owl(folder, "cpu", False, ["bowl"])
    asked = {
        (320, 240): ["cup", "red ball"],
        (20, 40): ["bowl"],
        (128, 128): ["a b " * 20],
        (90, 30): ["cup"],
    }
    jobs = [(engine.prepare(picture().resize(size)), names) for size, names in asked.items()]
    together = engine.run(jobs)
    assert isinstance(together.pop(2), Problem)
    del jobs[2]
    for job, found in zip(jobs, together, strict=True):
        assert found and numbers(found) == pytest.approx(numbers(engine.run([job])[0]), abs=1e-4)


@torch.inference_mode()
def test_half_precision_moves_no_box_by_much(folder):
    full, half = (Owl(folder, "cpu", halved, ["bowl"]) for halved in (False, True))
    pictures = [full.prepare(picture()), full.prepare(picture().resize((20, 40)))]
    for (_, exact), (_, rough) in zip(full.see(pictures), half.see(pictures), strict=True):
        assert 0 < (exact - rough).abs().max() < 0.005


@pytest.mark.parametrize("folder", ["OwlViT"], indirect=True)
def test_the_general_pipeline_gives_fractions_of_the_picture(folder):
    image, engine = picture().resize((1280, 640)), Owl(folder, "cpu", False, ["bowl"])
    with torch.inference_mode():
        ((_, boxes),) = engine.see([engine.prepare(image.resize((128, 128)))])
    best = Pipeline(folder, "cpu", False).run([(image, ["cup"])])[0][0]
    assert max(best.box.iou(Box.around(*box)) for box in boxes.tolist()) > 0.95
