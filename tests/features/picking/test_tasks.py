"""Tasks through the real dispatch, on virtual time, with rendered frames and the colour detector."""

import asyncio
import math
from functools import partial

import pytest
from msgspec.structs import replace

from robotd.audit.reading import entries
from robotd.body import kinematics
from robotd.common.errors import Refusal
from robotd.dispatch.ports import Rejected
from robotd.dispatch.replies import encode
from robotd.features.cameras.feature import CamerasFeature
from robotd.trail import events as ev
from sim.harness import virtual
from sim.harness.fetching import bench, on_the_table, violations
from sim.harness.files import ROOM_TABLES, capsule
from sim.scene import CUP_START_M, Prop, Scene

pytestmark = pytest.mark.heavy

PARKED = (2.0, 1.03, 0.0)
COUNTER = ROOM_TABLES.partition("[surfaces.table]")[0]
STEPS = ["pick", "place", "locate_object", "move_arm", "set_gripper", "grasp_arm", "move_head"]


@pytest.fixture
def play(tmp_path, colour_url):
    """Runs a script on a robot parked at the cup. Whatever it does, no bound may be broken."""

    def run(script, start=PARKED, local=None, head=None, **options):
        async def main():
            async with bench(tmp_path, colour_url, start=start, **options) as it:
                if local:
                    it.gateway.caller = replace(it.gateway.caller, grant=it.gateway.robot.narrow(local))
                if head:
                    await it.gateway.call("move_head", it.gateway.operator, pan=head[0], tilt=head[1])
                await script(it, it.gateway.call)
                assert not it.gateway.robot.snapshot().busy
                assert not it.gateway.authority.leases.listing()
            assert not it.breaches

        virtual.run(main())
        assert violations(tmp_path) == []
        return [entry.event for entry in entries(tmp_path)]

    return run


def motions(events):
    return [event.skill for event in events if isinstance(event, ev.Decision)]


def at_look(it, number, act):
    """`act` runs once that picture has been taken, while the task waits for it."""
    vision = it.gateway.catalog.feature(CamerasFeature).vision
    take = vision.frame

    async def frame(name, max_age_s=0.0):
        taken = await take(name, max_age_s)
        if number in (None, len(it.eyes.looks)) and asyncio.iscoroutine(work := act()):
            await work
        return taken

    vision.frame = frame


def move_cup(it, *position_m):
    it.gateway.robot.rig.inject("place_cup", position_m=position_m)


def test_an_object_is_located_and_the_arms_frame_follows_the_base(play):
    async def script(it, call):
        seen = await call("locate_object", name="red cup")
        assert math.dist(seen["world"].values(), CUP_START_M) < min(0.02, seen["uncertainty_m"])
        assert (seen["surface"], seen["arm_frame"]["arm"]) == ("counter", "left")
        assert (await call("move_base", x=1.9, y=1.1, heading=0.3))["outcome"] == "reached"
        there = await call("transform_to_arm", x=2.25, y=1.4, z=1.0)
        assert there["uncertainty_m"] > 0
        assert (await call("move_arm", **there["arm_frame"]))["outcome"] == "reached"
        assert it.truth()["arms"]["left"]["gripper_floor_m"] == pytest.approx([2.25, 1.4, 1.0], abs=0.01)
        absent = await call("locate_object", name="blue cup")
        assert absent["outcome"] == "not_found" and b'"found"' not in encode(absent)

    play(script, start=(1.5, 1.0, 0.0))


def test_with_no_known_surface_it_takes_a_second_view(play):
    async def script(_, call):
        assert (await call("locate_object", name="red cup"))["code"] == "locate.unplaced"
        await call("move_base", x=1.7, y=1.4, heading=-0.2)
        seen = await call("locate_object", name="red cup")
        assert math.dist(seen["world"].values(), CUP_START_M) < min(0.02, seen["uncertainty_m"])

    play(script, start=(1.7, 1.0, 0.0), room="")


def test_the_best_proposed_grasp_lifts_the_cup_and_none_leaves_the_grant(play):
    async def script(it, call):
        await call("move_head", pan=20, tilt=35)
        grasps = (await call("detect_grasps", name="red cup"))["grasps"]
        assert len(grasps) > 1 and [g["score"] for g in grasps] == sorted(
            (g["score"] for g in grasps), reverse=True
        )
        assert all(point["y"] >= 0 for grasp in grasps for point in grasp["path"])
        best = grasps[0]
        hand = {key: best[key] for key in ("arm", "pitch", "roll")}
        for index, point in enumerate(best["path"]):
            assert (await call("move_arm", **hand, **point))["outcome"] == "reached"
            if not index:
                await call("set_gripper", arm=best["arm"], position=best["opening"])
        await call("grasp_arm", arm=best["arm"])
        await call("move_arm", **hand, **best["lift"])
        assert it.truth()["cup"]["position_m"][2] > 0.97
        assert (await call("locate_object", name="red cup"))["held_by"] == "left"
        other = await call("detect_grasps", name="red cup")
        assert other["grasps"] == [] and "workspace" in other["detail"]

    play(script, start=(2.07, 1.0, 0.0), grant=capsule(workspace_m=((0.05, 0.45), (0, 0.35), (0, 0.5))))


def test_a_picked_cup_counts_at_the_size_that_was_seen(play):
    async def script(it, call):
        picked = await call("pick", name="red cup")
        assert picked["outcome"] == "reached"
        robot, (x, y, z) = it.gateway.robot, it.truth()["cup"]["position_m"]
        at = robot.snapshot().arms[picked["arm"]].reference_rad
        lower = dict(zip("xyz", kinematics.tip(at), strict=True))
        lower["z"] -= 0.02

        async def lowered(gap_m):
            box = [[x - 0.01, x + 0.01], [y - 0.01, y + 0.01], [0.8, z - 0.05 - 0.02 - gap_m]]
            grant = capsule(keep_out=[{"name": "candle", "frame": "floor", "box_m": box}])
            caller = replace(it.gateway.caller, grant=robot.narrow(grant))
            return await call("move_arm", caller, arm=picked["arm"], **lower)

        assert (await lowered(0.022))["code"] == "grant.keep_out"
        assert robot.snapshot().arms[picked["arm"]].load.unseen_m == 0
        assert (await lowered(0.05))["outcome"] == "reached"

    play(script, grant=capsule(STEPS), room=COUNTER)


def test_a_cup_that_stands_within_a_keep_outs_margin_is_picked(play):
    async def script(it, call):
        assert (await call("pick", name="red cup"))["outcome"] == "reached"
        assert it.truth()["cup"]["held"] and it.truth()["cup"]["position_m"][2] > 0.97

    wall = {"name": "wall", "frame": "floor", "box_m": [[2.533, 2.7], [0.9, 1.5], [0.85, 1.3]]}
    play(script, grant=capsule(STEPS, keep_out=[wall]), room=COUNTER)


def test_a_cup_that_is_moved_after_the_look_is_missed_and_then_taken(play):
    async def script(it, call):
        at_look(it, 3, lambda: move_cup(it, 2.48, 1.08, 0.9))
        picked = await call("pick", name="red cup")
        assert (picked["outcome"], picked["grip"]) == ("reached", "held")
        assert it.truth()["cup"]["held"] and picked["world"]["y"] == pytest.approx(1.08, abs=0.01)
        assert (await call("pick", name="red cup", arm=picked["arm"]))["code"] == "task.hands_full"
        assert (await call("place", surface="counter", x=2.5, y=1.2))["outcome"] == "reached"
        assert it.truth()["cup"]["position_m"] == pytest.approx([2.5, 1.2, 0.9], abs=0.01)

    events = play(script, grant=capsule(STEPS), room=COUNTER)
    assert motions(events).count("grasp_arm") == 2 and set(motions(events)) <= set(STEPS[3:])
    assert [(e.skill, e.outcome) for e in events if isinstance(e, ev.Concluded)] == [
        ("pick", "reached"),
        ("place", "reached"),
    ]


def test_it_gives_up_on_a_cup_that_always_dodges(play):
    async def script(it, call):
        def dodge():
            if len(it.eyes.looks) >= 3:
                move_cup(it, 2.483, 1.09 if len(it.eyes.looks) % 2 else 1.2, 0.9)

        at_look(it, None, dodge)
        picked = await call("pick", name="red cup", arm="left")
        assert (picked["outcome"], picked["code"], picked["grip"]) == ("stalled", "task.missed", "empty")

    assert motions(play(script, grant=capsule(STEPS), room=COUNTER)).count("grasp_arm") == 3


@pytest.mark.parametrize("code", ["task.dropped", "task.unverified"])
def test_a_cup_that_vanishes_is_never_said_to_be_placed(play, code):
    async def script(it, call):
        assert (await call("pick", name="red cup"))["outcome"] == "reached"

        def snatch(now):
            let_go = now.arms["left"].grip == "empty"
            if (let_go or code == "task.dropped") and it.truth()["cup"]["position_m"][0] < 5:
                move_cup(it, 5.5, 1.5, 0.05)

        it.gateway.link.listeners.append(snatch)
        placed = await call("place", surface="counter", x=2.5, y=1.2)
        assert (placed["outcome"], placed["code"]) == ("stalled", code)

    play(script, room=COUNTER)


def test_place_holds_on_when_it_is_blind_or_the_base_is_taken_from_under_it(play):
    async def script(it, call):
        gateway, spot = it.gateway, {"surface": "counter", "x": 2.5, "y": 1.2}
        assert (await call("pick", name="red cup"))["outcome"] == "reached"
        await gateway.call("move_head", gateway.operator, pan=-75, tilt=0)
        assert "cannot see the spot" in (await call("place", **spot))["detail"]

        def unplug():
            raise Refusal("camera.unavailable", "It is unplugged.")

        await gateway.call("move_head", gateway.operator, pan=20, tilt=35)
        at_look(it, len(it.eyes.looks) + 1, unplug)
        before_s = gateway.robot.now_s
        assert (await call("place", **spot))["code"] == "camera.unavailable"
        assert gateway.robot.now_s == before_s

        back = partial(gateway.call, "move_base", gateway.operator, x=1.8, y=1.03, reverse=True)
        at_look(it, len(it.eyes.looks) + 2, back)
        assert (await call("place", **spot))["code"] == "task.unsure"
        assert it.truth()["cup"]["held"]

    play(script, room=COUNTER, local=capsule(STEPS[:-1]), head=(20, 35))


def test_pick_opens_no_gripper_that_was_filled_while_it_searched(play):
    async def script(it, call):
        def fill():
            it.gateway.robot.state.grippers["left"].grip = "held"
            it.gateway.link.publish()

        at_look(it, 2, fill)
        assert (await call("pick", name="red cup", arm="left"))["code"] == "task.hands_full"

    assert motions(play(script, room=COUNTER, local=capsule(STEPS[:-1]), head=(20, 35))) == ["move_head"]


def test_a_cup_that_gives_way_is_put_back_and_not_dropped(play):
    async def script(it, call):
        heights_m = []

        def give_way():
            it.gateway.robot.state.grippers["left"].grip = "slipped"
            it.gateway.link.publish()

        def watch(now):
            if now.arms["left"].grip == "empty":
                heights_m.append(it.truth()["cup"]["position_m"][2])

        at_look(it, 3, give_way)
        it.gateway.link.listeners.append(watch)
        assert (await call("pick", name="red cup"))["outcome"] == "reached"
        assert max(heights_m) < CUP_START_M[2] + 0.01

    assert (
        motions(play(script, room=COUNTER, local=capsule(STEPS[:-1]), head=(20, 35))).count("grasp_arm") == 3
    )


def test_a_surface_that_the_head_never_faced_is_not_said_to_be_empty(play):
    async def script(_, call):
        detail = (await call("pick", name="red cup"))["detail"]
        assert detail == "There is no red cup in view. It could get no full view of the counter."

    play(script, room=COUNTER, local=capsule(STEPS[:-1]), head=(-75, 0))


def test_place_goes_around_a_keep_out_and_beside_a_cup_that_is_there(play):
    async def script(it, call):
        assert (await call("pick", name="red cup", surface="counter"))["outcome"] == "reached"
        assert (await call("place", surface="table"))["outcome"] == "reached"
        assert on_the_table(it.truth()) and abs(it.truth()["cup"]["position_m"][0] - 1.95) > 0.13
        assert max(it.gateway.robot.rig.peak_contact_n().values()) == 0

    toy = {"name": "toy", "frame": "floor", "box_m": [[2.05, 2.15], [1.45, 1.5], [0, 0.1]]}
    play(script, scene=Scene(props=(Prop("cup", "red", (1.95, 2.555, 0.8)),)), grant=capsule(keep_out=[toy]))


@pytest.mark.parametrize(
    ("cup_m", "code"),
    [(None, "task.not_found"), ((2.85, 1.0, 0.9), "task.unreachable")],
    ids=["absent", "far"],
)
def test_it_says_when_there_is_no_cup_to_be_had(play, cup_m, code):
    async def script(_, call):
        picked = await call("pick", name="red cup")
        assert (picked["outcome"], picked["code"]) == ("stalled", code)

    assert "move_arm" not in motions(play(script, scene=Scene(cup_m=cup_m), room=COUNTER))


def test_what_cannot_begin_moves_nothing(play):
    async def script(it, call):
        for skill, arguments, code in (
            ("go_to", {"place": "table"}, "grant.skill"),
            ("pick", {"name": "red cup", "surface": "conter"}, "room.unknown"),
            ("pick", {"name": "red cup", "arm": "third"}, "limb.unknown"),
            ("place", {"surface": "table"}, "task.empty_handed"),
        ):
            reply = await call(skill, **arguments)
            assert (reply["outcome"], reply["code"]) == ("denied", code)
        for skill, arguments in (
            ("go_to", {"place": "table", "x": 1}),
            ("place", {"surface": "table", "x": 1}),
            ("pick", {"name": " "}),
            ("pick", {"name": "red cup", "force": 0}),
        ):
            with pytest.raises(Rejected):
                await call(skill, **arguments)
        assert (await call("pick", name="red cup", dry_run=True))["outcome"] == "accepted"
        assert not it.eyes.looks
        assert (await call("pick", name="cup"))["code"] == "vision.rejected"

    assert motions(play(script, grant=capsule([*STEPS, "go_to"]))) == []


def test_each_step_is_paid_for(play):
    async def script(_, call):
        picked = await call("pick", name="red cup")
        assert (picked["outcome"], picked["code"]) == ("killed", "budget.commands")

    assert len(motions(play(script, grant=capsule() | {"budget": {"max_commands": 2}}))) == 2


async def stop_and_carry_on(gateway):
    gateway.robot.estop()
    gateway.robot.run(0.5)
    gateway.robot.reset()
    gateway.robot.enable()
    gateway.link.publish()


async def never_answer_and_stop(gateway):
    gateway.robot.estop()
    gateway.link.publish()
    await asyncio.Future()


@pytest.mark.parametrize(
    ("interrupt", "code"),
    [
        (stop_and_carry_on, "state.changed"),
        (never_answer_and_stop, "state.stopped"),
        (lambda gateway: gateway.call("stop_motion"), "motion.cancelled"),
        (lambda gateway: gateway.call("move_base", x=1.97, y=1.03, reverse=True), "motion.replaced"),
        (
            lambda gateway: gateway.call("move_base", gateway.operator, x=1.97, y=1.03, reverse=True),
            "lease.displaced",
        ),
    ],
)
def test_a_task_that_is_ended_between_two_steps_takes_no_more(play, interrupt, code):
    async def script(it, call):
        at_look(it, 1, lambda: interrupt(it.gateway))
        picked = await call("pick", name="red cup")
        assert (picked["outcome"], picked["code"]) == ("killed", code)

    assert set(motions(play(script))) <= {"move_base"}


@pytest.mark.parametrize("how", ["cancel", "hang up"])
def test_ending_a_task_brakes_the_step_that_is_under_way(play, how):
    async def script(it, call):
        gateway = it.gateway
        asking = asyncio.create_task(call("go_to", place="counter", wait=how == "hang up"))
        while it.truth()["base"]["speed_mps"] < 0.1:
            await asyncio.sleep(0)
        if how == "cancel":
            ended = await gateway.dispatch.jobs.cancel(gateway.caller, (await asking)["job"])
            assert (ended.outcome, ended.code) == ("killed", "motion.cancelled")
        asking.cancel()
        while gateway.authority.leases.listing():
            await asyncio.sleep(0)
        assert it.truth()["base"]["x"] < 1.2

    events = play(script, start=(1.0, 1.0, 0.0))
    assert [event.outcome for event in events if isinstance(event, ev.Outcome | ev.Concluded)] == [
        "killed"
    ] * 2


def test_the_cup_that_it_holds_aside_is_not_taken_for_one_on_the_spot(play):
    async def script(it, call):
        assert (await call("pick", name="red cup"))["outcome"] == "reached"
        placed = await call("place", surface="counter", x=2.525, y=1.35)
        assert placed["outcome"] == "reached", placed

    play(script, start=(2.06, 1.12, 0.0), room=COUNTER, scene=Scene(cup_m=(2.49, 1.19, 0.9)))


def test_a_head_camera_that_was_never_calibrated_is_refused_before_anything_moves(play):
    async def script(it, call):
        cameras = it.gateway.catalog.feature(CamerasFeature).vision.cameras
        cameras["head"] = replace(cameras["head"], lens=replace(cameras["head"].lens, calibrated=False))
        for skill in ("locate_object", "detect_grasps", "pick"):
            assert (await call(skill, name="red cup"))["code"] == "camera.uncalibrated"
        assert (await call("place", surface="table"))["code"] == "camera.uncalibrated"

    assert not {"move_arm", "move_head", "move_base"} & set(motions(play(script)))
