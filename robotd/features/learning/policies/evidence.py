"""Whether a policy has succeeded, from the robot's readings alone. The policy has no say."""

import math
from collections.abc import Mapping

from robotd.features.learning.policies.manifest import Success


class Evidence:
    """`given` holds the goal or the located object, by key."""

    def __init__(self, success: Success, given: Mapping[str, float]) -> None:
        self._success = success
        source = "goal" if "goal.x" in given else "object"
        self._target = [given[f"{source}.{axis}"] for axis in "xyz"] if f"{source}.x" in given else None
        self._gripped_at_m: float | None = None
        self._since_s: float | None = None
        self.finding = "Nothing was measured."

    def shown(self, now: Mapping[str, float], time_s: float) -> bool:
        """Give it every reading in turn. `finding` then says what the last one showed."""
        if not self._holds(now):
            self._since_s = None
            return False
        self._since_s = time_s if self._since_s is None else self._since_s
        return time_s - self._since_s >= self._success.hold_s

    def _holds(self, now: Mapping[str, float]) -> bool:
        success, arm = self._success, self._success.arm
        if f"{arm}_arm_tip.x" not in now:
            self.finding = f"The {arm} arm has no reading."
            return False
        tip = [now[f"{arm}_arm_tip.{axis}"] for axis in "xyz"]
        if success.evidence == "at_goal":
            off_m = math.dist(tip, self._target) if self._target else math.inf
            self.finding = f"The {arm} gripper is {off_m * 1000:.0f} mm from the goal."
            return off_m <= success.within_m
        if not now[f"{arm}_arm_gripper.held"]:
            self._gripped_at_m, self.finding = None, f"The {arm} gripper holds nothing."
            return False
        self._gripped_at_m = tip[2] if self._gripped_at_m is None else self._gripped_at_m
        risen_m = tip[2] - self._gripped_at_m
        self.finding = f"The {arm} gripper holds something, {risen_m * 1000:.0f} mm above where it took hold."
        return risen_m >= success.lift_m
