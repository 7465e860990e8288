"""Colour words, second looks and batches, with detectors whose every answer is known."""

import asyncio

import cv2
import numpy as np
import pytest
from PIL import Image

from sim.scene import COLOURS
from tests.vision_service.kit import in_loop, service, until
from vision_service import colours
from vision_service.backends import Detector, colour
from vision_service.backends.local import LocalDetector
from vision_service.batching import Batcher
from vision_service.boxes import WHOLE, Box, Candidate
from vision_service.errors import Problem, SetupError
from vision_service.search import Query, search


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("the Red cup", ("red",)),
        ("red-and-white gray mug", ("red", "white", "grey")),
        ("red_cup", ("red",)),
        ("an orange", ()),
        ("the cup on the red table", ()),
        ("shredded paper", ()),
    ],
)
def test_only_the_objects_own_colours_are_read_from_its_name(name, named):
    assert colours.colours_in(name) == named


@pytest.mark.parametrize("light", [0.3, 0.6, 1.0])
def test_each_paint_keeps_its_name_in_shade(light):
    for name, paint in COLOURS.items():
        swatch = Image.new("RGB", (20, 20), tuple(round(255 * light * part) for part in paint))
        assert [word for word in COLOURS if colours.bears_out(swatch, WHOLE, (word,))] == [name]


def test_patches_are_those_that_opencv_finds():
    mask = np.random.default_rng(0).random((90, 120)) < 0.55
    stats = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)[2][1:].tolist()
    expected = [(n, x, y, x + w, y + h) for x, y, w, h, n in stats if n >= colour.MIN_PATCH_PX]
    assert len(expected) > 5
    assert sorted(colour.patches(mask)) == sorted(expected)


class ShortSighted(Detector):
    """It takes any patch for any name, and is sure only of those that are large in its view."""

    min_confidence, looks_again = 0.1, True

    async def look(self, image, names):
        w, h = image.size
        patches = colour.patches(np.asarray(image).any(axis=2))
        boxes = [Box(left / w, top / h, right / w, bottom / h) for _, left, top, right, bottom in patches]
        return [Candidate(name, box, 0.5 if box.h > 0.15 else 0.02) for name in names for box in boxes]


def dots(**places):
    image = Image.new("RGB", (640, 480))
    for paint, (x, y) in places.items():
        image.paste(paint, (x, y, x + 20, y + 20))
    return image


@pytest.mark.parametrize("place", [(300, 200), (0, 0), (620, 460)])
@in_loop
async def test_a_small_object_is_found_in_a_crop_and_placed_in_the_picture(place):
    image = dots(red=place, blue=(100, 300))
    assert await search(ShortSighted(), image, Query(["red cup"], max_looks=1)) == ([], 1)
    (found,), looks = await search(ShortSighted(), image, Query(["red cup"]))
    assert (found.box.pixels(image.size), looks) == ((*place, place[0] + 20, place[1] + 20), 2)


@in_loop
async def test_a_wrong_colour_is_neither_found_nor_worth_a_look_unless_the_check_is_off():
    image = dots(blue=(100, 300))
    assert await search(ShortSighted(), image, Query(["red cup"])) == ([], 1)
    assert (await search(ShortSighted(), image, Query(["red cup"], check_colours=False))).candidates


@in_loop
async def test_an_object_that_a_crop_cuts_through_is_not_reported_in_part():
    image = dots(red=(300, 200), blue=(350, 201))
    found, _ = await search(ShortSighted(), image, Query(["red cup", "blue cup"]))
    assert [(c.name, c.box.pixels(image.size)[::2]) for c in found] == [
        ("red cup", (300, 320)),
        ("blue cup", (350, 370)),
    ]


@in_loop
async def test_jobs_that_wait_go_together_without_those_whose_callers_left():
    batches, release = [], asyncio.Event()

    async def work(jobs):
        batches.append(jobs)
        await release.wait()
        return [ValueError() if job == 3 else job * 10 for job in jobs]

    batcher = Batcher(work, max_batch=3)
    running = asyncio.create_task(batcher.run())
    calls = [asyncio.create_task(batcher.submit(0))]
    await until(lambda: batches)
    calls += [asyncio.create_task(batcher.submit(job)) for job in range(1, 6)]
    await asyncio.sleep(0)
    calls.pop(2).cancel()
    release.set()
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert batches == [[0], [1, 3, 4], [5]]
    assert isinstance(results.pop(2), ValueError) and results == [0, 10, 40, 50]
    running.cancel()


class Brittle(LocalDetector):
    """Its own engine. "bad" fails a pass, and "fatal" fails every pass from then on."""

    dead = False

    def build(self):
        return self

    def prepare(self, image):
        return image

    def run(self, jobs):
        names = [name for _, names in jobs for name in names]
        self.dead |= "fatal" in names
        if self.dead or "bad" in names:
            raise RuntimeError("device fault")
        return [[] for _ in jobs]


@pytest.mark.heavy
@in_loop
async def test_one_request_cannot_fail_another_and_a_dead_model_ends_the_service():
    detector = Brittle("any", "cpu", max_batch=4)
    await detector.start()
    looks = asyncio.gather(*(detector.look(None, [name]) for name in ("cup", "bad")), return_exceptions=True)
    await until(lambda: len(detector._batcher._waiting) == 2)
    serving = asyncio.create_task(detector.serve())
    good, bad = await looks
    assert good == [] and isinstance(bad, Problem)
    with pytest.raises(SetupError):
        await detector.look(None, ["fatal"])
    with pytest.raises(SetupError, match="no longer runs"):
        await serving
    async with service(Brittle("any", "cpu")) as caller:
        assert (await caller.detect(query="name=bad"))[1]["code"] == "backend.failed"
        assert (await caller.detect(query="name=cup"))[0] == 200
