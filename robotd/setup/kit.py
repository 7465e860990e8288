"""What only the owner can tell of their kit: its servos' variant, its battery, its mounts and its wheels.

A wrong guess at any of these goes unseen, so Enter answers none of them, and `--yes` leaves them unstated.
"""

from collections.abc import Mapping

from robotd.body.battery import PACKS
from robotd.body.description import Base, Description
from robotd.setup.config_file import Changes
from robotd.setup.session import Session

VARIANTS = {"12V": "the label says 12V, C018 or C047", "7.4V": "the label says 7.4V, C001, C044 or C046"}
_MOUNTS = {
    "xlerobot": {"front": "6 cm ahead of the cart's centre", "rear": "13 cm behind it"},
    "xlerobot-0.4": {"forward": "both face forward", "outward": "each faces out to its own side"},
}


def _stated(
    session: Session, key: str, given: str | None, question: str, options: Mapping[str, str]
) -> Changes:
    if given is None and key not in session.before and session.owner.attended:
        given = session.owner.choose(key, question, options)
    return {(key,): given} if given else {}


def unasked(session: Session) -> bool:
    """Whether the config is of a set-up that knew one XLeRobot, and wrote a track that nobody measured."""
    stated = session.before.get("body")
    has_wheels = isinstance(stated, dict) and "wheel_radius_m" in stated
    return session.before.get("robot") == "xlerobot" and not has_wheels


def outdated(session: Session, name: str) -> Changes:
    """What no longer holds under another robot's name. Two versions share their motors, signs and all."""
    before = session.before.get("robot")
    if not session.before or before == name:
        return {}
    if {before, name} == {"xlerobot", "xlerobot-0.4"}:
        return {("body", key): None for key in ("mount", "wheel_radius_m", "track_m")}
    return {("buses",): None, ("body",): None, ("start_pose",): None}


def power(session: Session) -> Changes:
    question = "Which STS3215 servos are these? If they are mixed, name the most common."
    packs: dict[str, str] = {name: pack.title for name, pack in PACKS.items()}
    return _stated(session, "servo_variant", session.given.servo_variant, question, VARIANTS) | _stated(
        session, "battery", session.given.battery, "What powers the servos?", packs
    )


def body(session: Session, name: str, robot: Description) -> Changes:
    changes: Changes = {}
    same = session.before.get("robot") == name
    if session.given.mount:
        changes["body", "mount"] = session.given.mount
    elif not same and (mounts := _MOUNTS.get(name.removesuffix("-omni"))):
        default = None if session.owner.attended else next(iter(mounts))
        changes["body", "mount"] = session.owner.choose(
            "mount", "Where are the arms' bases?", mounts, default
        )
    if robot.base:
        stated = session.before.get("body") if same and not unasked(session) else None
        changes |= _wheels(session, robot.base, stated if isinstance(stated, dict) else {}, same)
    return changes


def _wheels(session: Session, base: Base, stated: Mapping[str, object], same: bool) -> Changes:
    owner, given = session.owner, session.given

    def wanted(key: str) -> bool:
        return owner.attended and key not in stated and (key in base.unstated or not same)

    found = {"wheel_radius_m": given.wheel_radius_m, "track_m": given.track_m}
    if not given.wheel_radius_m and wanted("wheel_radius_m"):
        question = "How many centimetres across is a wheel? Most are 10, or 12.7 if sold as 5-inch."
        found["wheel_radius_m"] = owner.number("wheel_diameter", question, 5, 25, None) / 200
    if base.kind == "differential" and not given.track_m and wanted("track_m"):
        question = "How many centimetres is it from the middle of one tyre to the other's?"
        found["track_m"] = owner.number("track", question, 10, 100, None) / 100
    return {("body", key): round(value, 4) for key, value in found.items() if value}
