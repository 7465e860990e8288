"""Counting the frames of a run that robotd held back, so that the run can say so at its end."""

from collections import Counter
from collections.abc import Mapping

from robotd.client.results import Result

MOST_LIMITED = 0.05  # of a run's frames, before it is worth telling

_SLOWED_ARM = (("stream.speed", "arm"), ("stream.speed", "gripper"))
_FASTEST = ", though no joint turns at over 220 degrees a second"

# By a limit's code and the kind of limb, the grant's keys that set it.
_KEYS = {
    ("stream.speed", "arm"): ("actuation.arms.{}.max_joint_speed_dps", "actuation.arms.{}.max_velocity_mps"),
    ("stream.speed", "gripper"): ("actuation.arms.{}.max_joint_speed_dps",),
    ("stream.speed", "head"): ("actuation.head.max_speed_dps",),
    ("stream.speed", "base"): ("actuation.bases.base.max_speed_mps",),
    ("grant.workspace", "arm"): ("actuation.arms.{}.workspace_m",),
    ("grant.workspace", "gripper"): ("actuation.arms.{}.workspace_m",),
    ("arm.contact", "arm"): ("actuation.arms.{}.max_force_n",),
    ("grant.head", "head"): ("actuation.head.pan_deg", "actuation.head.tilt_deg"),
    ("grant.floor_area", "base"): ("actuation.bases.base.floor_area_m",),
    **{("grant.keep_out", kind): ("actuation.keep_out",) for kind in ("arm", "gripper", "base")},
}


class LimitedFrames:
    """Give it what each `ActionStream.send` returns, and show its `summary` when the run ends."""

    def __init__(self) -> None:
        self.frames = self.limited = self.dropped = 0
        self._causes: Counter[tuple[str, str]] = Counter()

    def add(self, report: Result) -> None:
        self.add_limits(report.limits)
        self.dropped += not report

    def add_limits(self, limits: Mapping[str, str]) -> None:
        """One frame, with the code of what held each limb back."""
        self.frames += 1
        self.limited += bool(limits)
        self._causes.update(limits.items())

    def summary(self, for_speed: str = "") -> str | None:
        """None unless over 5% of the frames were limited, or over 5% were dropped.

        `for_speed` is what would make an arm faster, where that is not its grant.
        """
        sentences = []
        if self.limited > MOST_LIMITED * self.frames:
            sentences.append(f"robotd limited {self._share(self.limited)} of the {self.frames} frames.")
            causes = self._causes.most_common()
            # Lesser causes would only bury those whose lifting helps.
            main = [it for it in causes if it[1] > MOST_LIMITED * self.frames] or causes[:3]
            sentences += [self._explained(limb, code, count, for_speed) for (limb, code), count in main]
        if self.dropped > MOST_LIMITED * self.frames:
            sentences.append(
                f"{self._share(self.dropped)} of the {self.frames} frames came too late and were dropped. "
                "Check the network, and this computer's load."
            )
        return " ".join(sentences) or None

    def _explained(self, limb: str, code: str, count: int, for_speed: str) -> str:
        fact = f"The {limb.replace('_', ' ')} was held back by {code} on {self._share(count)}"
        name, _, kind = limb.rpartition("_")
        keys = " or ".join(f"`{key.format(name)}`" for key in _KEYS.get((code, kind), ()))
        if not keys:
            return f"{fact}, which no grant lifts."
        slowed = (code, kind) in _SLOWED_ARM
        if slowed and for_speed:
            return f"{fact}: {for_speed}."
        return f"{fact}: the grant's {keys} would lift that{_FASTEST if slowed else ''}."

    def _share(self, count: int) -> str:
        return f"{100 * count / self.frames:.1f}".removesuffix(".0") + "%"
