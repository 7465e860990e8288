"""Each closed form against a slow search that shares none of its reasoning."""

import itertools
import math
import random

import numpy as np
import pytest

from robotd.body.geometry import box_depth, rect_box_distance, segment_box_distance, segment_segment_distance

INF = math.inf
UNIT = (0, 0, 0, 1, 1, 1)
CART = (-0.2, -0.25, 0, 0.2, 0.25, 0.8)


def number(rng):
    """Often on a coarse grid, so that parallel, touching and zero-length cases come up."""
    return rng.choice([rng.uniform(-1, 1), rng.randint(-1, 1) / 2, rng.randint(-1, 1) / 2])


def segment(rng):
    return (*(number(rng) for _ in range(6)), 0.03)


def some_box(rng):
    lows, highs = zip(*(sorted((number(rng), number(rng))) for _ in range(3)), strict=True)
    return lows + highs


def along(c, t):
    return tuple(c[i] + t * (c[i + 3] - c[i]) for i in range(3))


def least(convex):
    low, high = 0.0, 1.0
    for _ in range(60):
        a, b = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, b) if convex(a) < convex(b) else (a, high)
    return convex(low)


def to_box(point, box):
    return math.dist(point, [min(max(point[i], box[i]), box[i + 3]) for i in range(3)])


def to_segment(point, c):
    length = math.dist(c[:3], c[3:6])
    t = sum((point[i] - c[i]) * (c[i + 3] - c[i]) for i in range(3)) / length**2 if length else 0
    return math.dist(point, along(c, min(1, max(0, t))))


def test_segment_to_segment():
    rng = random.Random(1)
    for _ in range(600):
        a, b = segment(rng), segment(rng)
        if rng.random() < 0.4:  # Parallel, or very nearly.
            stretch, tilt = rng.uniform(-2, 2), rng.choice([0, 1e-12, 1e-9, 1e-6])
            b = (*b[:3], *(b[i] + stretch * (a[i + 3] - a[i]) + tilt * rng.random() for i in range(3)), 0)
        expected = least(lambda t, a=a, b=b: to_segment(along(a, t), b))
        assert segment_segment_distance(a, b) == pytest.approx(expected, abs=1e-7)
        assert segment_segment_distance(b, a) == pytest.approx(expected, abs=1e-7)


def test_segment_to_box_outside_and_its_sign():
    rng = random.Random(2)
    for _ in range(800):
        c, box = segment(rng), some_box(rng)
        if rng.random() < 0.3:
            endless = rng.choice([INF, 1e9, 1e300])
            box = tuple(endless * (1 if i > 2 else -1) if rng.random() < 0.4 else box[i] for i in range(6))
        expected = least(lambda t, c=c, box=box: to_box(along(c, t), box))
        found = segment_box_distance(c, box)
        assert not math.isnan(found)
        assert max(found, 0) == pytest.approx(expected, abs=1e-8)
        assert found <= min(box_depth(along(c, t / 10), box) for t in range(11)) + 1e-9


def test_depth_is_the_shortest_shift_that_frees_the_segment():
    rng = random.Random(3)
    directions = np.random.default_rng(3).normal(size=(100_000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    for _ in range(25):
        c = (*(rng.random() for _ in range(3)), *(rng.uniform(-1, 2) for _ in range(3)), 0)
        ends = np.minimum(directions @ c[:3], directions @ c[3:6])
        searched = (np.maximum(directions, 0).sum(axis=1) - ends).min()
        assert searched - 0.02 <= -segment_box_distance(c, UNIT) <= searched + 1e-9


def test_distance_never_jumps_as_a_segment_passes_through():
    rng = random.Random(4)
    for _ in range(100):
        c, box, way = segment(rng), some_box(rng), [rng.uniform(-0.02, 0.02) for _ in range(3)]
        path = [(*(c[i] + step * way[i % 3] for i in range(6)), 0) for step in range(-30, 30)]
        distances = [segment_box_distance(moved, box) for moved in path]
        assert all(abs(a - b) <= math.hypot(*way) + 1e-9 for a, b in itertools.pairwise(distances))


def test_pushing_further_through_a_thin_wall_reads_as_deeper():
    wall = (1, -INF, -INF, 1.001, INF, INF)
    for depth in (-0.1, 0.01, 0.05, 0.1):
        assert segment_box_distance((0.7 + depth, 0, 0, 1 + depth, 0.1, 0.1, 0), wall) == pytest.approx(
            -depth
        )


@pytest.mark.parametrize(
    ("point", "expected"),
    [
        ((0.5, 0.5, 0.5), -0.5),
        ((0.9, 0.5, 0.5), -0.1),
        ((0.5, 0.2, 0.5), -0.2),
        ((1, 1, 1), 0),
        ((4, -4, 0), 5),
    ],
)
def test_box_depth(point, expected):
    assert box_depth(point, UNIT) == pytest.approx(expected)


def test_carried_box_against_a_search_over_directions():
    rng = random.Random(5)
    angles = np.linspace(0, math.tau, 20_000)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    for _ in range(200):
        own, box = ((*b[:2], 0, *b[3:5], 1) for b in (some_box(rng), some_box(rng)))
        x, y, heading = number(rng), number(rng), rng.choice([0, math.pi / 2, rng.uniform(-7, 7)])
        c, s = math.cos(heading), math.sin(heading)
        ours = [(x + c * u - s * v, y + s * u + c * v) for u in own[::3] for v in own[1::3]]
        theirs = list(itertools.product(box[::3], box[1::3]))
        gaps = (np.array(ours) @ directions.T).min(axis=0) - (np.array(theirs) @ directions.T).max(axis=0)
        assert rect_box_distance(x, y, heading, own, box) == pytest.approx(gaps.max(), abs=1e-3)


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        ((0, -1, 0, 1, 1, 0.01), -0.2),  # A rug: depth is along the floor, however thin it is.
        ((0, -1, 0, 1, 1, 0), -0.2),
        ((0, -1, 1.2, 1, 1, 2), 0.4),  # A shelf overhead.
        ((0.5, -1, 1.2, 1, 1, 2), 0.5),
        ((0.5, -1, -2, 1, 1, -0.4), 0.5),
        ((1, -INF, -INF, INF, INF, INF), 0.8),
        ((0.1, -1e300, -INF, 1e300, 1e300, INF), -0.1),
    ],
)
def test_carried_box_with_heights_and_endless_sides(box, expected):
    assert rect_box_distance(0, 0, 0, CART, box) == pytest.approx(expected)
