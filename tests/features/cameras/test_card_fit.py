"""The fit behind `robotd calibrate arm --by camera`, on corners that are calculated rather than drawn."""

import math
import random

import numpy as np
import pytest

from robotd.body.description_file import load_description
from robotd.common.errors import SetupError
from robotd.features.cameras.card_fit import Sighting, fit_card
from robotd.features.cameras.lens import HEAD_MOUNT, Intrinsics, Lens, Mount, Transform, on_head
from robotd.features.cameras.sheets import card_corners
from sim import geometry

ROBOT = load_description("xlerobot")
ARM, HEAD = ROBOT.arms["left"], ROBOT.head
CONFIGURED = Lens(Intrinsics.ideal(640, 480, 70), HEAD_MOUNT, 5.0)


def film(seed, off_deg=None, camera_roll=0, swings=(-50, 0, 50), rolls=60, face=1, slip=lambda index: 0):
    """30 sightings, and the true shifts. The lens, bracket, mast and head's zeros are not the config's."""
    dice = random.Random(seed)
    off = np.radians(off_deg or [dice.uniform(-25, 25) for _ in range(5)])
    head_off = np.radians([dice.uniform(-5, 5) for _ in "pt"])
    lens = Intrinsics(640, 480, 520, 520, 330, 232, (-0.25, 0.08, 0, 0, 0))
    mount = Mount((0.045, 0.01, 0.03), (camera_roll + 2, -3, 2))
    mast = Transform.of((dice.gauss(0, 0.002), dice.gauss(0, 0.002), 0))
    spin = dice.randrange(4) * math.pi / 2 + 0.1
    card = card_corners().reshape(-1, 2) @ [
        [math.cos(spin), math.sin(spin)],
        [-math.sin(spin), math.cos(spin)],
    ]

    def play(count):
        return np.radians([dice.uniform(-0.65, 0.65) for _ in range(count)])

    sightings = []
    while len(sightings) < 30:
        index = len(sightings)
        swing = swings[index // 10]
        if index % 10 % 4 == 0:
            head = np.radians([20 - 0.7 * swing + (0, 18, -18)[index % 10 // 4], 25])
            camera = (mast @ on_head(HEAD, mount, *head + play(2))).inverse()
        spans = ((swing - 20, swing + 20), (-80, 40), (-40, 80), (-70, 60), (-rolls, rolls))
        q = np.radians([dice.uniform(*span) for span in spans])
        on_hand = [(-0.0079 + 0.001 * face, face * y, -0.16 - x - slip(index)) for x, y in card.tolist()]
        true = q + play(5) + (0, 0, 0, 0, math.pi * (face < 0))
        pixels = []
        for point in on_hand:
            pixel = lens.pixel(camera.apply(np.add(geometry.to_arm_frame(true, point), ARM.mount_m)))
            if not (pixel and 0 < pixel[0] < 640 and 0 < pixel[1] < 480):
                break
            pixels.append([each + dice.gauss(0, 0.3) for each in pixel])
        else:
            (a, b), (c, d) = np.subtract(pixels[1], pixels[0]), np.subtract(pixels[3], pixels[0])
            if a * d - b * c > 1000:  # it faces the camera
                rays = np.array([CONFIGURED.intrinsics.direction(*pixel) for pixel in pixels])
                q[4] += math.pi * (face < 0)
                sightings.append(Sighting(tuple(q - off), tuple(head - head_off), rays[:, 1:] / rays[:, :1]))
    return sightings, off


def errors_rad(found, off):
    return np.abs((np.subtract(found.shift_rad, off) + math.pi) % math.tau - math.pi)


@pytest.mark.parametrize(
    "robot",
    [{}, pytest.param({"off_deg": [45, 25, -25, 25, 160], "camera_roll": 180}, marks=pytest.mark.heavy)],
    ids=["found", "worst"],
)
def test_zeros_are_found_within_their_doubt_through_an_unknown_camera(robot):
    sightings, off = film(1, **robot)
    found = fit_card(sightings, ARM, HEAD, CONFIGURED)
    assert (errors_rad(found, off) <= found.doubt_rad).all()
    assert max(found.doubt_rad[1:4]) < math.radians(2.5)


@pytest.mark.heavy
def test_a_picture_from_another_moment_is_left_out():
    sightings, off = film(2)
    sightings[5] = sightings[5]._replace(corners=sightings[4].corners)
    found = fit_card(sightings, ARM, HEAD, CONFIGURED)
    assert (errors_rad(found, off) <= found.doubt_rad).all()


def backwards(sightings, joint):
    signs = np.where(np.arange(7) == joint, -1, 1)
    return [it._replace(arm=tuple(signs[:5] * it.arm), head=tuple(signs[5:] * it.head)) for it in sightings]


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("sightings", "step"),
    [
        (lambda: film(3, slip=lambda index: 0.02 * (index >= 14))[0], "cannot slip"),
        (lambda: backwards(film(3)[0], 5), "counts backwards"),
        (lambda: film(3, rolls=1)[0], "Roll and tip the wrist"),
        (lambda: film(3, face=-1)[0], "Turn it over"),
    ],
    ids=["slipped", "head backwards", "no roll", "card upside down"],
)
def test_poor_pictures_are_refused_with_the_next_step(sightings, step):
    with pytest.raises(SetupError, match=step):
        fit_card(sightings(), ARM, HEAD, CONFIGURED)
