"""Whether each subgoal is met, by the trace and by looking again. Nothing here can move the robot."""

import math
from collections.abc import Sequence

from robotd.apps.assistant.evidence import Entry, Evidence
from robotd.apps.assistant.plans import Finding, Subgoal, is_a, words
from robotd.apps.assistant.robot import LETTING_GO, Snapshot
from robotd.client.results import Json

_THERE_M = 0.1  # a drive ends within 0.03 m, and a marker may shift the pose afterwards
_SAME_VIEW_M, _SAME_VIEW_DEG = 0.1, 15.0
_UPRIGHT = 0.75  # of its height, as `place` has it
_DRIVING = ("go", "hold", "put", "find", "call")

Judged = tuple[bool, str]


def examine(evidence: Evidence, subgoals: Sequence[Subgoal]) -> list[Finding]:
    """A subgoal that a later one undoes need only have been met. Every other must be met now."""
    found: list[Finding] = []
    for subgoal in reversed(subgoals):
        undoing = [it for it in found if _undoes(it.subgoal, subgoal)]
        if subgoal.kind == "hold" and any(it.met and it.subgoal.kind == "put" for it in undoing):
            met, why = True, f"The {subgoal.thing} was moved."
        else:
            met, why = _CHECKS[subgoal.kind](evidence, subgoal, not undoing)
        found.insert(0, Finding(subgoal, met, why, not undoing))
    return found


def claims(evidence: Evidence) -> list[Subgoal]:
    """What the steps say that they have brought about, for a goal that the rules cannot read."""
    things: dict[str | None, tuple[Subgoal, str | None]] = {}
    arrived = None
    for it in evidence.ended():
        arm = it.reply.get("arm") or it.arguments.get("arm") or "left"
        if it.worked and it.skill in LETTING_GO:
            things = {name: claim for name, claim in things.items() if claim[1] != arm}
        if it.worked and it.skill == "pick":
            things[it.arguments["name"]] = Subgoal("hold", it.arguments["name"]), arm
        elif it.worked and it.skill == "place":
            things[it.thing] = Subgoal("put", it.thing, it.arguments["surface"]), None
        if evidence.robot.moves(it.skill or ""):
            arrived = it.arguments.get("place") if it.worked and it.skill == "go_to" else None
    subgoals = [subgoal for subgoal, _ in things.values()]
    if arrived:
        pose = evidence.robot.places.get(arrived)
        subgoals.append(Subgoal("go", where=f'the place "{arrived}"', pose=pose, text=arrived))
    return subgoals


def _undoes(later: Subgoal, subgoal: Subgoal) -> bool:
    same = is_a(later.thing, subgoal.thing) or is_a(subgoal.thing, later.thing)
    return {
        "go": later.kind in _DRIVING,
        "hold": later.kind in ("free", "call") or (later.kind == "put" and same),
        "put": later.kind == "call" or (later.kind in ("hold", "put") and same),
        "free": later.kind in ("hold", "call"),
    }.get(subgoal.kind, False)


def _worked(evidence: Evidence, skill: str) -> list[Entry]:
    return [it for it in evidence.ended(skill) if it.worked]


def _looked(evidence: Evidence, subgoal: Subgoal, still: bool) -> Judged:
    if not (looks := _worked(evidence, "list_visible_items")):
        return False, "It has not looked."
    return True, f"It sees: {', '.join(looks[-1].reply['items']) or 'nothing that it can name'}."


def _found(evidence: Evidence, subgoal: Subgoal, still: bool) -> Judged:
    for it in reversed([*evidence.sightings(subgoal.thing)]):
        if subgoal.source in (None, it.reply.get("surface")):
            at = it.reply["world"]
            return True, f"{it.reply['detail']} That is at ({at['x']:.2f}, {at['y']:.2f})."
    return False, f"No {subgoal.thing} was to be seen{f' on the {subgoal.source}' if subgoal.source else ''}."


def _arrived(evidence: Evidence, subgoal: Subgoal, still: bool) -> Judged:
    if subgoal.pose is None or evidence.body.pose is None:
        sent = any(it.arguments.get("place", "") == subgoal.text for it in _worked(evidence, "go_to"))
        return sent, f"It cannot read its pose. By robotd's report it has{' not' * (not sent)} arrived."
    bodies = [evidence.body] if still else [it.body for it in evidence.entries if it.role == "worker"]
    gaps = [math.dist(body.pose[:2], subgoal.pose[:2]) for body in bodies if body and body.pose]
    if min(gaps, default=math.inf) > _THERE_M:
        gap_m = math.dist(evidence.body.pose[:2], subgoal.pose[:2])
        return False, f"It is {gap_m:.2f} m from {subgoal.where}."
    return True, f"By its wheels it {'stands' if still else 'stood'} at {subgoal.where}."


def _holds(evidence: Evidence, subgoal: Subgoal, still: bool) -> Judged:
    if not still and any(is_a(name, subgoal.thing) for name in evidence.handled):
        return True, f"The {subgoal.thing or 'thing'} has been in hand."
    if subgoal.thing is None:
        return bool(evidence.body.holding), f"A gripper holds {'it' if evidence.body.holding else 'nothing'}."
    named = {arm: name for arm, name in evidence.held.items() if is_a(name, subgoal.thing)}
    for arm in evidence.picked.intersection(named):
        if arm in evidence.body.holding:
            return True, f"The {arm} gripper has held the {named[arm]} since it took it."
    if not (named or evidence.body.holding):
        return False, f"No gripper holds the {subgoal.thing}."
    name = next(iter(named.values()), subgoal.thing)
    if arm_seen := evidence.look("auditor", name).get("held_by"):
        return True, f"The camera sees the {name} in the {arm_seen} gripper."
    return False, f"A gripper may hold something, but the camera does not show it to be the {name}."


def _stands(evidence: Evidence, subgoal: Subgoal, still: bool) -> Judged:
    placings = [
        it
        for it in evidence.ended("place")
        if it.arguments.get("surface") == subgoal.where and (not it.thing or is_a(it.thing, subgoal.thing))
    ]
    absent = False, f"The {subgoal.thing or 'thing'} has not been set down on the {subgoal.where}."
    if not placings:
        # It may have been moved by single motions, without `pick` and `place`.
        gripped = any(it.body.holding for it in evidence.entries if it.body)
        if not (subgoal.thing and gripped) or evidence.ended("pick"):
            return absent
        seen = evidence.look("auditor", subgoal.thing, subgoal.where)
        return (True, seen["detail"]) if _on(seen, subgoal) else absent
    placed = placings[-1]
    if not placed.worked:
        return absent
    name = placed.thing or subgoal.thing
    if name is None or not evidence.robot.may_read("locate_object"):
        return True, f"By robotd's own look: {placed.reply['detail']}"
    since = evidence.after(placed)
    before = next((it.reply for it in since if it.event == "looked" and it.arguments["name"] == name), {})
    seen = {}
    if still or not before:
        seen = evidence.look("auditor", name, subgoal.where, placed.reply.get("world"))
    if _on(seen, subgoal):
        if seen["height_m"] < _UPRIGHT * before.get("height_m", 0):
            return False, f"The {name} on the {subgoal.where} has fallen over."
        return True, f"A fresh look shows the {name} on the {subgoal.where}."
    taken = any(
        it.skill == "pick" and is_a(it.arguments.get("name"), name) for it in since if it.event == "sent"
    )
    then = next((it.body for it in since if it.body), evidence.body)
    if _on(before, subgoal) and (not still or (_turned_away(then, evidence.body) and not taken)):
        return True, f"The {name} was seen on the {subgoal.where} before the robot went on."
    why = f"A fresh look does not show the {name} on the {subgoal.where}. {seen.get('detail', '')}"
    return False, why.strip()


def _on(seen: Json, subgoal: Subgoal) -> bool:
    return seen.get("outcome") == "found" and seen.get("surface") == subgoal.where and not seen.get("held_by")


def _turned_away(then: Snapshot, now: Snapshot) -> bool:
    if then.head and now.head and math.dist(then.head, now.head) > _SAME_VIEW_DEG:
        return True
    if not (then.pose and now.pose):
        return False
    turn_deg = abs(math.degrees(math.remainder(then.pose[2] - now.pose[2], math.tau)))
    return turn_deg > _SAME_VIEW_DEG or math.dist(then.pose[:2], now.pose[:2]) > _SAME_VIEW_M


def _empty(evidence: Evidence, subgoal: Subgoal, still: bool) -> Judged:
    opened = _worked(evidence, "release_arm")
    if opened and not (still and evidence.body.grips):
        return True, "By robotd's report the gripper opened."
    if not evidence.body.grips:
        return False, "The grant does not let it read the grippers."
    if evidence.body.holding:
        return False, "The grippers hold something."
    return True, "The grippers hold nothing."


def _said(evidence: Evidence, subgoal: Subgoal, still: bool) -> Judged:
    said = any(words(it.arguments["text"]) == words(subgoal.text) for it in _worked(evidence, "speak"))
    return said, "The words were played." if said else "The words have not been played."


def _called(evidence: Evidence, subgoal: Subgoal, still: bool) -> Judged:
    assert subgoal.call
    for it in _worked(evidence, evidence.robot.own_name(subgoal.call.skill)):
        if it.arguments == subgoal.call.arguments and it.reply.get("outcome") != "not_found":
            return True, f"By robotd's report: {it.reply.get('detail', it.reply)}"
    return False, f"{subgoal.call.skill} has not worked."


_CHECKS = {
    "look": _looked,
    "find": _found,
    "go": _arrived,
    "hold": _holds,
    "put": _stands,
    "free": _empty,
    "say": _said,
    "call": _called,
}
