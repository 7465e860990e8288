"""A pack that runs down: first a warning, then no new tasks, and still time to park."""

import pytest

from robotd.body.battery import PACKS
from robotd.common.errors import SetupError
from robotd.dispatch.handles import Hands
from robotd.dispatch.registry import Moving, Registry, actuate
from robotd.dispatch.replies import Report
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualGateway, run
from sim.rig import Variation


@actuate()
async def errand(hands: Hands, args: Moving) -> Report:
    """Takes no step."""
    hands.begin(())
    return Report("reached", "Done.")


def on_supply(tmp_path, volts, story, variant="12V", battery=None):
    """`story` gets the gateway, and a way to change the supply and let the gauge settle."""
    extra = f'battery = "{battery}"' if battery else ""
    robot = Lockstep("so101", physics=False, extra=extra, variation=Variation(variant=variant))
    robot.rig.inject("supply", volts=volts)

    async def main():
        async with VirtualGateway(robot, tmp_path) as gateway:
            gateway.dispatch.registry = Registry([*gateway.dispatch.registry, errand])

            async def supply(volts, seconds):
                robot.rig.inject("supply", volts=volts)
                await gateway.link.until(lambda _: False, seconds)
                return (await gateway.call("observe"))["battery"]

            return await story(gateway, supply)

    return run(main())


@pytest.mark.parametrize(
    ("variant", "battery", "volts", "level", "percent"),
    [
        ("12V", "3s-lithium", 12.0, "ok", 80),
        ("12V", "3s-lithium", 10.8, "low", 18),
        ("12V", None, 12.0, "ok", None),
        ("12V", None, 9.1, "empty", None),
        ("12V", "none", 9.5, "ok", None),
        ("12V", "lead-acid", 11.4, "very_low", 6),
        ("7.4V", None, 5.0, "ok", None),
        ("7.4V", None, 7.4, "ok", None),
        ("7.4V", None, 6.8, "very_low", None),
        ("7.4V", "2s-lithium", 6.2, "empty", 0),
    ],
)
def test_the_level_follows_the_pack(tmp_path, variant, battery, volts, level, percent):
    seen = on_supply(tmp_path, volts, lambda _, supply: supply(volts, 0.1), variant, battery)
    assert (seen["level"], seen["percent"], seen["voltage_v"]) == (level, percent, volts)
    assert bool(seen["warning"]) == (level != "ok")


@pytest.mark.parametrize(("volts", "level"), [(12.0, "ok"), (9.3, "empty")])
def test_three_cells_that_are_named_as_two_do_not_pass_for_a_full_pack(tmp_path, volts, level):
    seen = on_supply(tmp_path, volts, lambda _, supply: supply(volts, 0.1), battery="2s-lithium")
    assert (seen["level"], seen["percent"]) == (level, None) and "Correct `battery`" in seen["warning"]


@pytest.mark.parametrize(("variant", "old_v", "new_v"), [("12V", 9.5, 12.4), ("7.4V", 12.0, 7.6)])
def test_a_pack_that_is_put_in_is_not_judged_by_the_one_before(tmp_path, variant, old_v, new_v):
    async def story(_, supply):
        await supply(old_v, 0.2)
        assert await supply(0, 1.2) is None
        return await supply(new_v, 2.6)  # the servos take 1.8 s to start

    seen = on_supply(tmp_path, old_v, story, variant)
    assert (seen["level"], seen["voltage_v"]) == ("ok", new_v)


def test_tasks_end_first_then_other_callers_and_the_operator_can_still_park(tmp_path):
    async def story(gateway, supply):
        async def codes(angle):
            move = {"joints": {"shoulder_pan": angle}}
            calls = [("errand", gateway.operator, {}), ("move_arm_joints", None, move)]
            calls.append(("move_arm_joints", gateway.operator, move))
            return [(await gateway.call(skill, by, **args)).get("code") for skill, by, args in calls]

        assert await codes(-12) == [None, None, None]
        assert (await supply(9.5, 0.5))["level"] == "low"  # one hard move's sag
        assert (await supply(10.3, 8))["level"] == "very_low"
        assert await codes(-9) == ["battery.low", None, None]
        assert (await supply(9.2, 4))["level"] == "empty"
        assert await codes(-6) == ["battery.low", "battery.empty", None]
        assert (await supply(10.05, 15))["level"] == "empty"  # it has only rested

    on_supply(tmp_path, 10.8, story, battery="3s-lithium")


@pytest.mark.parametrize(("battery", "stopped"), [("2s-lithium", True), ("none", False)])
def test_a_named_pack_is_not_drained_below_3_v_a_cell(tmp_path, battery, stopped):
    async def story(gateway, supply):
        await supply(5.8, 0.5)
        return gateway.robot.state.latch.cause

    cause = on_supply(tmp_path, 7.4, story, "7.4V", battery)
    assert (cause and cause.code) == ("servo.voltage" if stopped else None)


def test_every_pack_is_empty_before_it_is_harmed():
    assert all(pack.curve[0][0] > pack.least_v + 0.5 for pack in PACKS.values() if pack.curve)


def test_an_unknown_pack_is_refused_with_the_choices():
    with pytest.raises(SetupError, match="3s-lithium"):
        Lockstep("so101", physics=False, extra='battery = "lipo"')
