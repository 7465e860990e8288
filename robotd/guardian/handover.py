"""What one control leaves for the next: why it stopped, where it stood, and which wheels may still turn."""

from collections.abc import Collection, Sequence
from typing import Any

# How far a wheel may have turned with the pose still good. Control's last pose is moments old, so the
# encoders can carry it on. One that was saved, or that waited for a control, holds only if untouched.
LIVE_SLACK_TICKS, UNTOUCHED_SLACK_TICKS = 1800, 100
# An encoder counts within one turn, so 4096 - 1800 ticks forward read as 1800 back. That takes a wheel
# 0.75 s at its free speed (datasheet, 12 V), and 0.69 s at the highest supply.
UNSEEN_S = 0.6


class Handover:
    """The caller gives the time."""

    def __init__(
        self, cause: dict[str, str] | None, pose: dict[str, Any], wheels: Collection[str], now_s: float
    ) -> None:
        self.cause, self.pose = cause, pose
        self.slack_ticks = UNTOUCHED_SLACK_TICKS
        self.turning: set[str] = set()  # told to turn, and not since read at rest
        self._wheels = set(wheels)
        self._powered: set[str] = set()  # in wheel mode with torque, as the present control last read them
        self._unseen: set[str] = set()  # not read at rest since the pose was taken
        self._heard_s = self._pose_s = now_s

    @property
    def known_wheels(self) -> set[str]:
        """Those that a halt may zero without reading them first."""
        return self._powered | self.turning

    def note_beats(self, beats: Sequence[dict[str, Any]], now_s: float) -> None:
        for beat in beats:
            self.turning = (self.turning - set(beat["resting"])) | set(beat["driven"])
        last = beats[-1]
        self.cause, self.pose, self.slack_ticks = last["cause"], last["pose"], LIVE_SLACK_TICKS
        self._powered, self._unseen = set(last["wheels"]), self._wheels - set(last["resting"])
        # Beats may have waited while the guardian could not run, but not since before it last heard some.
        self._pose_s, self._heard_s = self._heard_s, now_s

    def note_last_words(self, beat: dict[str, Any]) -> None:
        """A beat that came during the halt. It can bring a stop or a newer pose, but undoes no doubt."""
        self.cause = beat["cause"]
        if self.pose["known"]:
            self.pose = beat["pose"]

    def note_round(self, resting: Collection[str], turning: Collection[str], now_s: float) -> None:
        """One round of a halt."""
        self.turning = (self.turning - set(resting)) | set(turning)
        self._unseen |= set(turning)
        if self._unseen and now_s - self._pose_s > UNSEEN_S:
            self._lose_pose()
        self._unseen -= set(resting)

    def note_halt(self, unconfirmed: Collection[str]) -> None:
        """Control may have set a wheel going after its last beat, so any that had torque may be turning."""
        self.turning |= self._powered & set(unconfirmed)
        self._powered = set()
        self._lose_touch(unconfirmed)

    def note_unplugged(self, servos: Collection[str]) -> None:
        """They may have been without power, and be wheels no longer. Only those that may turn are kept."""
        self._powered -= set(servos)
        self._lose_touch(servos)

    def _lose_touch(self, servos: Collection[str]) -> None:
        if self._wheels & set(servos):
            self._lose_pose()

    def note_unwatched(self) -> None:
        """No control will read the wheels for a while, and the robot could be pushed meanwhile."""
        self.slack_ticks = UNTOUCHED_SLACK_TICKS

    def _lose_pose(self) -> None:
        self.pose = self.pose | {"known": False}
