"""Giving ids to servos. New ones all have id 1, so each must be alone on the wire."""

from collections.abc import Callable, Sequence

from firmware_limits import registers, writes
from robotd.body.description import Motor
from robotd.bus.port import BAUD
from robotd.setup.chain import Chain, Table
from robotd.setup.owner import Owner, confirm, uninterrupted
from robotd.setup.survey import Survey, survey, widen

# Left in a register that unplugging clears, it tells the servo just numbered from a new one with its id.
# That register is the effort limit, which nothing caps and which gives no torque.
_MARK = 173


def number(
    owner: Owner, chains: Sequence[Chain], motor: Motor, place: str, back_up: Callable[[Table], object]
) -> None:
    request = f"{place} Connect only the servo for {motor.name} to an adapter."
    while True:
        owner.wait(f"number.{motor.name}", request)
        found = _lone_servo(chains)
        if isinstance(found, str):
            owner.say(found, "warn")
            continue
        chain, old_id, baud, table = found
        if table.feedback.effort == _MARK:
            owner.say("That is still the last servo. Unplug it, and plug in the next.", "warn")
            continue
        question = f"This servo is not new: it has id {old_id}. Make it {motor.name}, id {motor.id}?"
        if old_id in (1, motor.id) or confirm(owner, "number.used", question, False):
            break
    back_up(table)
    with uninterrupted():
        chain.renumber(old_id, motor.id, baud)
        chain.write(motor.id, {registers.EFFORT: writes.word(_MARK)})
    owner.say(f"{motor.name} is id {motor.id}{'' if baud == BAUD else ', now at 1 Mbaud'}. Label it.", "ok")


def _alone(found: Survey) -> bool:
    return len(found.tables) + len(found.other_baud) == 1 and not found.crowded


def _lone_servo(chains: Sequence[Chain]) -> tuple[Chain, int, int, Table] | str:
    """Its chain, id, rate and registers; or what is wrong. The other adapter may carry a whole chain."""
    surveys = {chain: survey(chain) for chain in chains}
    if not any(map(_alone, surveys.values())):
        surveys = {chain: found if found.ids else widen(chain) for chain, found in surveys.items()}
    lone = [chain for chain, found in surveys.items() if _alone(found)]
    if len(lone) > 1:
        lone = [c for c in lone if all(t.feedback.effort != _MARK for t in surveys[c].tables.values())]
        if len(lone) != 1:
            return "More than one adapter has a single servo. Unplug all but the one asked for."
    if not lone:
        seen = "; ".join(str(found) for found in surveys.values() if found.ids or found.other_baud)
        if seen:
            return f"No adapter has just one servo ({seen}). Check that no cable leads on from it."
        return "No servo answers. Check its cable, and that the adapter's power supply is on."
    chain, found = lone[0], surveys[lone[0]]
    ((servo_id, baud),) = (found.other_baud or dict.fromkeys(found.tables, BAUD)).items()
    chain.set_baud(baud)
    try:
        if chain.is_crowded(servo_id):
            return f"Several servos have id {servo_id}. Check that no cable leads on from the first."
        return chain, servo_id, baud, chain.table(servo_id)
    finally:
        chain.set_baud(BAUD)
