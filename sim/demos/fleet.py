"""Five robots cross two rooms on claims, while their arbiter is killed and started again."""

import asyncio
import json
import logging
import math
import secrets
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from robotd.dispatch.replies import Reply
from robotd.features.fleet.protocol import CELL_M, CLAIM
from sim.demos.story import Broken, Story
from sim.harness import virtual
from sim.harness.fleet import REACH_M, ArbiterProcess, SharedFloor

Point = tuple[float, float]

# The kitchen is west of x = 3 and the lounge east of it.
STARTS = {
    "amber": (2.0, 0.0, 0.0),
    "blue": (0.0, -2.0, math.pi / 2),
    "green": (4.0, -2.0, math.pi / 2),
    "red": (-2.0, 0.0, 0.0),
    "white": (6.0, 0.0, math.pi),
}
ROUTES: dict[str, list[Point]] = {
    "amber": [(6.0, 0.0)],
    "blue": [(0.0, 2.0)],
    "green": [(4.0, 2.0)],
    "red": [(0.0, 0.0), (0.0, -2.0)],
    "white": [(2.0, 0.0)],
}
_ASIDE: Point = (6.0, -2.0)
_WAY_BACK: list[Point] = [(4.0, -2.0), (2.0, 0.0)]
_PATIENCE_S = 600.0
_POLL_S = 0.005  # on the virtual loop's slow clock, a tenth of a second


def play(story: Story, folder: Path) -> None:
    story.say(
        "Five simulated LeKiwis share a kitchen and a lounge, and their grants require claims for all "
        "driving. Each runs robotd's own dispatch, planner and tick on emulated servos, without physics and "
        "faster than real time. The arbiter is a real `robotd fleet serve`."
    )
    # The robots' warnings about the outage would break into the story.
    log = logging.getLogger("robotd.features.fleet.claims")
    log.disabled = True
    try:
        with ArbiterProcess(folder) as arbiter:
            virtual.run(_Demo(story, arbiter).play(folder))
    finally:
        log.disabled = False


class _Demo:
    floor: SharedFloor

    def __init__(self, story: Story, arbiter: ArbiterProcess) -> None:
        self.story, self.arbiter = story, arbiter
        self._drives: list[asyncio.Task[None]] = []
        self._give_up_s = time.monotonic() + _PATIENCE_S

    async def play(self, folder: Path) -> None:
        story = self.story
        async with SharedFloor(folder, self.arbiter.url, STARTS) as floor:
            self.floor, robots = floor, floor.robots
            story.step("Each robot claims the floor that it stands on, unasked, and is told to fold its arm")
            for robot in robots.values():
                while not (await robot.call("check_floor"))["standing"]:
                    floor.step()
                    await self._pause()
                # At rest it sticks out, which would slow the base.
                folded = await robot.call("move_arm_joints", joints={"wrist_flex": -85})
                if folded["outcome"] != "reached":
                    raise Broken(folded["detail"])
            self._expect("red", await robots["red"].call("move_base", x=0, y=0), "claim.missing")

            story.step("Amber and white each want the other's place")
            for name in ("amber", "white"):
                self._expect(name, await robots[name].call("claim_floor", path=ROUTES[name]), "claim.parked")

            story.step("Blue and green set off, white steps aside, and the arbiter is killed with SIGKILL")
            first = {"blue": ROUTES["blue"], "green": ROUTES["green"], "white": [_ASIDE]}
            claims = {name: await self._claim(name, path) for name, path in first.items()}
            drives = self._drives
            drives += [asyncio.create_task(self._drive(name, first[name], claims[name])) for name in first]
            await self._until(lambda: floor.truth("blue")["y"] > -1.7)
            self.arbiter.kill()
            killed_m = floor.truth("blue")["y"]
            self._expect(
                "red", await robots["red"].call("claim_floor", path=ROUTES["red"]), "fleet.unreachable"
            )
            await self._until(lambda: floor.truth("blue")["y"] > killed_m + 0.5)
            story.check(
                floor.truth("blue")["speed_mps"] > 0.1, "blue drives on, inside the claim that it holds."
            )

            story.step("The arbiter is started again")
            story.note("arbiter:", self.arbiter.start())
            holders = self._holders((0.0, 2.0))
            story.check(
                holders == {"blue"}, "a stranger is refused the end of blue's route: the claim survived."
            )

            story.step("Each takes its turn")
            drives += [asyncio.create_task(self._travel(name, ROUTES[name])) for name in ("amber", "red")]
            await drives[2]
            for point in _WAY_BACK:
                await self._travel("white", [point])
            await asyncio.gather(*drives)

            story.step("What the simulator saw")
            off_m = max(
                math.dist((floor.truth(name)["x"], floor.truth(name)["y"]), route[-1])
                for name, route in ROUTES.items()
            )
            story.check(off_m < 0.1, f"all five are at their goals, to within {off_m * 1000:.0f} mm.")
            closest_m, one, other = floor.closest
            story.check(
                not floor.overlapped,
                f"in {robots['red'].robot.now_s:.0f} s of driving the closest two, {one} and {other}, came "
                f"{closest_m:.2f} m apart. Their reaches overlap at {2 * REACH_M:g} m.",
            )

    async def _travel(self, name: str, path: list[Point]) -> None:
        await self._drive(name, path, await self._claim(name, path))

    async def _claim(self, name: str, path: list[Point]) -> str:
        told = False
        while True:
            reply = await self.floor.robots[name].call(
                "claim_floor", path=list(map(list, path)), duration_s=300
            )
            if reply.get("code") not in ("claim.taken", "claim.parked"):
                self._expect(name, reply)
                return str(reply["claim"])
            if not told:
                self.story.note(f"{name} waits for", reply["conflicts"][0]["name"], "yellow")
            told = True
            await self._pause()

    async def _drive(self, name: str, path: list[Point], claim: str) -> None:
        robot = self.floor.robots[name]
        for x, y in path:
            self._expect(name, await robot.call("move_base_claimed", x=x, y=y))
        await robot.call("release_floor", claim=claim)

    def _holders(self, at: Point) -> set[str]:
        """It blocks, so no robot can have spoken to the new arbiter first."""
        cell = [math.floor(axis / CELL_M) for axis in at]
        params = {
            "secret": secrets.token_hex(),
            "id": "1",
            "name": "stranger",
            "cells": [cell],
            "duration_s": 1,
        }
        request = {"jsonrpc": "2.0", "id": 1, "method": CLAIM, "params": params}
        with closing(HTTPConnection(self.arbiter.url.removeprefix("http://"))) as connection:
            connection.request("POST", "/", json.dumps(request))
            return {it["name"] for it in json.load(connection.getresponse())["result"].get("conflicts", ())}

    def _expect(self, name: str, reply: Reply, code: str | None = None) -> None:
        label = f"{name} {reply['outcome']}" + (f" ({reply['code']}):" if "code" in reply else ":")
        self.story.note(label, reply["detail"], "yellow" if code else "green")
        if (reply["outcome"], reply.get("code")) != ("denied" if code else "reached", code):
            raise Broken(f"{name} should have been answered {code or 'reached'}.")

    async def _until(self, condition: Callable[[], bool]) -> None:
        """Looks after every snapshot while the robots move."""
        clock = self.floor.robots["red"].robot
        while not condition():
            before_s = clock.now_s
            await asyncio.sleep(0)
            if clock.now_s == before_s:
                await self._pause()

    async def _pause(self) -> None:
        for drive in filter(asyncio.Task.done, self._drives):
            drive.result()
        if time.monotonic() > self._give_up_s:
            raise Broken("The robots are waiting for each other.")
        await asyncio.sleep(_POLL_S)
