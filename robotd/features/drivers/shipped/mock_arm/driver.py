"""An arm that exists only in memory. Copy it for a device that goes to a place and says when it is there."""

import math
from typing import Any

from robotd.driver import Call, Driver, Outcome, Quote, Refused, Why, reached

PERIOD_S = 0.02
PRICES_CENTS = {"gripper": 0, "pen": 25}


class MockArm(Driver):
    def open(self) -> None:
        self.at: tuple[float, ...] = (self.config["home_m"], 0.0, 0.2)
        self.tool, self.moving = "gripper", False

    def stop(self, why: Why) -> None:
        self.moving = False

    def read_tool(self, call: Call) -> dict[str, Any]:
        x, y, z = (round(axis, 4) for axis in self.at)
        return {"x": x, "y": y, "z": z, "tool": self.tool, "moving": self.moving}

    def move_tool(self, call: Call) -> Outcome:
        goal = tuple(call.args[axis] for axis in "xyz")
        self.moving = True
        while (left_m := math.dist(self.at, goal)) > 1e-6:
            call.wait(PERIOD_S)  # raises once the call is stopped
            share = min(1.0, call.args["speed"] * PERIOD_S / left_m)
            self.at = tuple(now + share * (end - now) for now, end in zip(self.at, goal, strict=True))
        self.moving = False
        return reached("The tool is there.")

    def check_fit_tool(self, call: Call) -> Quote:
        if call.args["tool"] not in PRICES_CENTS:
            raise Refused("tool.unknown", "There is no such tool. Choose another.", tools=list(PRICES_CENTS))
        return Quote(PRICES_CENTS[call.args["tool"]])

    def fit_tool(self, call: Call) -> Outcome:
        self.tool = call.args["tool"]
        return reached(f"The {self.tool} is fitted.", tool=self.tool)
