import asyncio

import pytest

from robotd.common.errors import Refusal, SetupError
from robotd.features.learning.policies.judges import judge_for
from robotd.features.learning.policies.manifest import Success, load_manifest
from robotd.features.learning.policies.supervisor import require_goal

MANIFEST = """version = 1
kind = "onnx"
model = "policy.onnx"
rate_hz = 30
observation = ["right_arm_gripper.pos"]
action = ["right_arm_gripper.pos"]
[success]
"""
CHECKS = 'evidence = "checks"\nhold_s = 0.1\n[[success.checks]]\nskill = "read_arm_pose"\n'
YES, NO = {"success": True, "confidence": 0.9, "reason": "It is in."}, {"success": False, "confidence": 0.9}
UNSURE, BUSY = YES | {"confidence": 0.4}, {"error": "It is busy.", "code": "vision.unavailable"}


def load(tmp_path, success):
    (tmp_path / "policy.toml").write_text(MANIFEST + success)
    return load_manifest(tmp_path)


def judged(success, replies, given=None):
    asked, replies = [], iter(replies)

    async def read(skill, arguments):
        asked.append((skill, arguments))
        return next(replies)

    return judge_for(success, given or {}, "$5 in the bowl.", read, None), asked


@pytest.mark.parametrize(
    ("success", "said"),
    [
        ('evidence = "checks"', "takes `checks`"),
        ('evidence = "at_goal"\nquestion = "Done?"', "only for `vision` or `person`"),
        ('evidence = "person"\nquestion = " "', "in words"),
        (CHECKS, "could not fail"),
        (CHECKS + 'expect = [{ field = "z", min = "$object.z" }]', "no parameter"),
    ],
)
def test_a_judge_that_could_not_judge_is_refused(tmp_path, success, said):
    with pytest.raises(SetupError, match=said):
        load(tmp_path, success)


def test_a_check_can_refer_to_the_goal(tmp_path):
    manifest = load(tmp_path, CHECKS + 'expect = [{ field = "z", min = "$goal.z" }]')
    with pytest.raises(Refusal, match="needs a `goal`"):
        require_goal(manifest, False)
    judge, _ = judged(manifest.success, [{"z": 0.1}, {"z": 0.3}, {"z": 0.3}], {"goal.z": 0.2})
    assert asyncio.run(judge.last_word()) is None and "expected: min 0.2" in judge.finding
    assert asyncio.run(judge.last_word())


@pytest.mark.parametrize(
    ("replies", "shown", "said"),
    [
        ([YES, YES], True, "It is in."),
        ([YES, NO], None, "`success` is false"),
        ([UNSURE], None, "`confidence` is 0.4"),
        ([YES, BUSY], None, "It is busy."),
    ],
)
def test_the_vision_service_must_say_yes_twice_and_be_sure(replies, shown, said):
    judge, asked = judged(Success("vision", hold_s=0.01, camera="left"), replies)
    assert asyncio.run(judge.last_word()) is shown and said in judge.finding
    assert asked[0] == (
        "judge_image",
        {"question": "Has the robot done this? $5 in the bowl.", "camera": "left"},
    )


def test_a_judge_that_fails_refuses_a_run_but_does_not_end_one():
    async def main():
        judge, asked = judged(Success("vision", hold_s=0.01, every_s=0.01), [BUSY, NO, BUSY, YES, YES])
        with pytest.raises(Refusal, match="It is busy"):
            await judge.prepare()
        while not judge.shown({}, 0):
            await asyncio.sleep(0.005)
        assert len(asked) == 5

    asyncio.run(main())
