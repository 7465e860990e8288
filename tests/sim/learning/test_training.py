import json
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from msgspec.structs import replace
from typer.testing import CliRunner

from robotd.cli.app import build
from robotd.common.errors import SetupError
from robotd.features.learning.recording import dataset
from robotd.features.learning.recording.messages import Begin, End, Row
from sim import found
from sim.harness.files import capsule
from sim.learning import datasets, denials, expert, network
from sim.learning.env import FetchEnv
from sim.learning.episodes import play
from sim.learning.tasks import ARM_KEYS, LIFT, MODEL, REACH, full_scale

pytestmark = pytest.mark.heavy


def robotd(*arguments):
    done = CliRunner().invoke(build(), [*map(str, arguments), "--json"], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout)


@pytest.fixture
def leaner(tmp_path):
    """A policy that only ever leans forward."""
    made = network.Network(replace(REACH.manifest, duration_s=3))
    made.head.weight.data.zero_()
    made.head.bias.data = torch.tensor([0.0, 1, -0.5, 0, 0, 0])
    (folder := tmp_path / "leaner").mkdir()
    made.save(folder)
    return folder


def test_a_clone_of_a_recorded_episode_acts_alike_in_onnx_and_ppo_goes_on_from_it(tmp_path):
    env, recorded, out = FetchEnv(), tmp_path / "recorded", tmp_path / "clone"
    shown = play(env, partial(expert.act, LIFT), seed=2)
    recorded.mkdir()
    with dataset.Episode(Begin(str(recorded), "xlerobot", "lift", 20, ARM_KEYS, {}, 0)) as episode:
        for seen, action in zip(shown.observations, shown.actions * full_scale(ARM_KEYS), strict=True):
            episode.add(Row(seen[:6].tolist(), (seen[:6] + action).tolist(), []))
        episode.save(End("", ""), lambda: None)
    ((observations, _),) = datasets.lessons(recorded, LIFT)
    assert observations[0, 6:] == pytest.approx(env.situation.target_m, abs=0.015)

    code, figures = robotd(
        "train", "clone", "lift", "-o", out, "--dataset", recorded, "--steps=400", "--episodes=1"
    )
    assert (code, figures["recorded episodes"]) == (0, 1)
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")
    cloned = network.load(out)[1](observations)
    assert np.abs(cloned - shown.actions).mean() < np.abs(shown.actions).mean() / 4
    (exported,) = onnxruntime.InferenceSession(out / MODEL).run(None, {"observation": observations[:1]})
    assert exported[0] == pytest.approx(cloned[0] * full_scale(ARM_KEYS), abs=1e-3)

    code, _ = robotd(
        "train", "ppo", "lift", "--from", out, "-o", tmp_path / "ppo", "--steps=64", "--trials=1"
    )
    assert code == 0
    assert 0 < np.abs(network.load(tmp_path / "ppo")[1](observations) - cloned).mean() < 0.05


@pytest.mark.realtime
def test_eval_counts_denials_and_its_trail_gives_them_as_situations(tmp_path, leaner, monkeypatch):
    monkeypatch.setattr(found, "DEFAULT", found.Found())  # as users have it, with zeros that are off
    grant, trail = tmp_path / "wall.json", tmp_path / "trail.jsonl"
    wall = {"name": "wall", "frame": "floor", "box_m": [[1.3, 2], [0, 2], [0.8, 2]]}
    grant.write_text(json.dumps(capsule(keep_out=[wall])))
    code, report = robotd("eval", leaner, "--seeds=1", "--grant", grant, "--trail", trail)
    assert (code, report["success"], report["violations"]) == (1, 0, 0), report
    assert 0 < report["denied"] <= report["steps"] and not report["trials"][0]["broken"]

    situation = denials.situations(trail, REACH)[0]
    assert situation.target_m == pytest.approx(REACH.draw(np.random.default_rng(0)).target_m)
    (zone,) = situation.grant.keep_out
    assert (zone.frame, zone.box_m[0]) == ("robot", pytest.approx(0.3, abs=0.02))

    trail.write_text(trail.read_text().replace("wall", "ball"))
    with pytest.raises(SetupError, match="altered"):
        denials.situations(trail, REACH)


def test_what_cannot_be_trained_is_refused_and_nothing_is_overwritten(tmp_path, leaner):
    model = (leaner / MODEL).read_bytes()
    for words, arguments in {
        "not empty": ("clone", "reach", "-o", leaner),
        "info.json": ("clone", "reach", "-o", tmp_path / "new", "--dataset", leaner),
        "for `reach`": ("ppo", "lift", "--from", leaner, "-o", tmp_path / "new"),
        "no trail": ("denials", leaner, tmp_path, "-o", tmp_path / "new"),
    }.items():
        code, reply = robotd("train", *arguments)
        assert code == 2 and words in reply["error"]
    assert (leaner / MODEL).read_bytes() == model and not (tmp_path / "new").exists()
    (leaner / MODEL).write_bytes(model[:1000])
    with pytest.raises(SetupError, match="cannot be trained further"):
        network.load(leaner)
