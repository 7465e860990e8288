"""The real daemon, cameras and vision service, with a scripted chat model behind it."""

import json

import pytest

from robotd.features.learning.policies.manifest import Success
from sim.cameras.process import SimCameras
from sim.harness.daemon import Daemon, wait_for
from sim.harness.scripted import ScriptedModel, says
from sim.harness.vision import VisionProcess
from sim.process import SimProcess
from tests.features.learning.policies import write_policy

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

PAN = "left_arm_shoulder_pan.pos"
YES, NO = (says({"success": it, "confidence": 0.9, "reason": "So it looks."}) for it in (True, False))


def test_the_vision_service_judges_a_policy(gl, tmp_path):
    with (
        ScriptedModel(NO, YES, NO, YES, YES) as chat,
        VisionProcess("colour", "--chat-url", chat.url, "--chat-model", "m") as vision,
        SimProcess(tmp_path / "servos") as sim,
        SimCameras(sim, 5, (128, 96)) as cameras,
    ):
        extra = (
            f'{cameras.config("head")}[vision]\nurls = ["{vision.url}"]\n[learning]\nallow_unconfined = true'
        )
        with Daemon(tmp_path, sim, extra=extra) as daemon:
            robot, success = daemon.client, Success("vision", hold_s=0.1, every_s=0.2)
            keys = dict.fromkeys(("observation", "action", "relative"), (PAN,))
            write_policy(daemon.state_dir / "policies/still", [[0.0]], success=success, **keys)
            robot.enable()
            wait_for("the head camera", robot.read_camera)
            reply = robot.call("run_policy", name="still", task="Keep still.")
            assert reply["outcome"] == "reached" and "So it looks." in reply["detail"], reply
            assert not chat.script and "done this? Keep still." in json.dumps(chat.requests[-1])

            reply = robot.call("run_policy", name="still", task="Keep still.")
            assert reply["outcome"] == "denied" and reply["code"].startswith("vision."), reply
            assert robot.policy_status()["steps"] == 0
