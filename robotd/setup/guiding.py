"""What the owner is asked to do with a limp arm, so that its zeros can be fitted."""

import time
from collections.abc import Callable
from math import radians, remainder, tau

from robotd.body.vectors import Joints, furthest
from robotd.body.zero_fit import Measured, Watcher
from robotd.common.errors import SetupError
from robotd.setup.owner import Owner, Rows
from robotd.setup.touch_fit import SPOTS, StrayTouchError, Touch, fit_touches

Read = Callable[[], Joints]

PICTURES = 10  # on each side
_SIDES = {"left": "well to the left", "ahead": "straight ahead", "right": "well to the right"}
_SLANTS = {
    "steep": "the fingers as near upright as they will go",
    "shallow": "the wrist low and the fingers about 30° from level, or as near that as they will go",
}
_TRIES = 3
_NEWS_WIDTH = 66  # so that the table does not jump about
_STILL_S, _STILL_RAD = 0.1, radians(1)
_LEAST_SLANT_RAD = radians(4)  # between the two touches of a spot
_MOST_ROLL_RAD = radians(35)  # beyond this, the side of the finger meets the table before its tip


def by_table(owner: Owner, arm: str, read: Read, known_rad: Joints) -> Measured:
    """Raises SetupError."""
    owner.wait(
        f"measure.spots.{arm}",
        "Bring the robot right up to a level table or box that is about as high as the arm's base. Mark "
        "four spots on it, with a pencil or tape:\n"
        "  near   straight ahead of the arm's base, as close as the fingertip can touch\n"
        "  far    straight ahead too, about 7 cm short of the arm's full reach\n"
        "  left   about 20 cm to the left of the near spot, as the arm sees it\n"
        "  right  about 20 cm to its right\n"
        "From now on, neither the robot nor the table may move.",
    )
    held = _pose(
        owner,
        f"measure.pose.{arm}",
        "Hold the arm in an L: pointing straight ahead of its base, upper arm upright, forearm and hand "
        "level. Turn the wrist so that the moving jaw is on top, and open the jaw wide.",
        read,
    )
    touches: dict[Touch, Joints] = {}

    def touch(spot: str) -> None:
        steep = None
        for number, (slant, how) in enumerate(_SLANTS.items(), 2 * SPOTS.index(spot) + 1):
            steep = touches[spot, slant] = _pose(
                owner,
                f"measure.touch.{arm}.{spot}.{slant}",
                f"{number} of {2 * len(SPOTS)}: Rest the tip of the fixed finger on the {spot} spot, "
                f"with {how}.",
                read,
                held,
                steep,
            )

    for spot in SPOTS:
        touch(spot)
    for _ in range(_TRIES - 1):
        try:
            return fit_touches(held, touches, known_rad)
        except StrayTouchError as error:
            owner.say(f"{error} Touch it again.", "warn")
            touch(error.spot)
    return fit_touches(held, touches, known_rad)


def _pose(
    owner: Owner, key: str, request: str, read: Read, held: Joints | None = None, steep: Joints | None = None
) -> Joints:
    """Whatever shows in the readings alone is put right at once, while the owner still holds the arm."""
    for left in reversed(range(_TRIES)):
        owner.wait(key, request)
        before = read()
        time.sleep(_STILL_S)
        angles = read()
        if furthest(before, angles) > _STILL_RAD:
            fault = "The arm was moving. Keep it still until the next request appears."
        elif held and abs(remainder(angles[4] - held[4], tau)) > _MOST_ROLL_RAD:
            fault = "The wrist has rolled since you held the L. Keep the moving jaw on top throughout."
        elif steep and sum(steep[1:4]) - sum(angles[1:4]) < _LEAST_SLANT_RAD:
            fault = (
                "The fingers are hardly more level than in the last touch. Lower the wrist. If it is as low "
                "as it goes, a joint may count backwards: `robotd commission --only joints` checks that."
            )
        else:
            return angles
        if left:
            owner.say(fault, "warn")
    raise SetupError(fault)


def by_camera(owner: Owner, arm: str, read: Read, watcher: Watcher) -> Measured:
    """Raises SetupError."""
    owner.wait(
        f"measure.card.{arm}",
        "Take the card from `robotd calibrate card`. Shut the fingertips on the middle of any edge, with the "
        "pattern facing the moving jaw and none of it covered. Keep them shut with tape or a rubber band, so "
        "that the card cannot slip.",
    )
    for side, where in _SIDES.items():
        _show(owner, f"measure.show.{arm}.{side}", where, read, watcher)
    owner.say("Working out the zeros. You can put the arm down.")
    return watcher.fit()


def _show(owner: Owner, key: str, where: str, read: Read, watcher: Watcher) -> None:
    before, news = watcher.count(), ""

    def sample() -> Rows:
        nonlocal news
        news, taken = watcher.look(read), watcher.count() - before
        return [
            ("pictures", "next".ljust(_NEWS_WIDTH)),
            (f"{taken} of {PICTURES}", "enough" if taken >= PICTURES else news),
        ]

    for left in reversed(range(_TRIES)):
        owner.watch(
            key,
            f"Swing the arm {where}, and turn the head by hand to look at the card. Then move the card near "
            "and far, high and low, and roll and tip the wrist both ways. Pause in each place for the count.",
            sample,
        )
        if (taken := watcher.count() - before) >= PICTURES:
            return
        if left:
            owner.say(f"That is {taken} of {PICTURES} pictures. Carry on.", "warn")
    raise SetupError(
        f"Only {taken} of {PICTURES} pictures could be used (last: {news}). Light the card evenly and face "
        "it to the camera, or measure with `--by table`."
    )
