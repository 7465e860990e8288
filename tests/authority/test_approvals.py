import asyncio

import pytest

from robotd.authority.approvals import MAX_WAITING, WAIT_S
from robotd.authority.tokens import token_id
from tests.authority.desk import refused


async def asking(desk, caller, arguments=None):
    call = asyncio.create_task(desk.approvals.ask(caller, "move_base", arguments or {"x": 1}))
    await asyncio.sleep(0)
    return call


def test_a_yes_is_the_operators_and_serves_one_call_once(desk):
    caller = desk.caller()

    async def story():
        first, twin = await asking(desk, caller), await asking(desk, caller)
        question, other = desk.approvals.listing()
        assert (question.caller, question.skill, question.arguments) == (caller.id, "move_base", {"x": 1})
        with refused("operator.required"):
            desk.approvals.decide(caller, question.id, True)
        desk.approvals.decide(desk.operator, question.id, True)
        with refused("approval.unknown"):
            desk.approvals.decide(desk.operator, question.id, True)
        assert await first == question.id and not twin.done()
        desk.approvals.decide(desk.operator, other.id, False)
        with refused("approval.refused"):
            await twin

    desk.run(story())


@pytest.mark.parametrize("ending", ["approval.timeout", "token.revoked", "estop", "hang-up"])
def test_a_late_yes_does_nothing(desk, ending):
    caller, heard = desk.caller(), []
    desk.approvals.listeners.add(lambda change: heard.append(change.kind))

    async def story():
        call = await asking(desk, caller)
        (question,) = desk.approvals.listing()
        if ending == "approval.timeout":
            desk.up_s += WAIT_S
        elif ending == "token.revoked":
            await desk.tokens.revoke(desk.operator, token_id(caller.id))
        elif ending == "estop":
            desk.halted("estop", "Stopped.")
        else:
            call.cancel()
        with refused("approval.unknown"):
            desk.approvals.decide(desk.operator, question.id, True)
        with pytest.raises(asyncio.CancelledError) if ending == "hang-up" else refused(ending):
            await call
        assert desk.approvals.listing() == []

    desk.run(story())
    assert heard == ["asked", "timeout" if ending == "approval.timeout" else "withdrawn"]


def test_one_caller_cannot_fill_the_queue(desk):
    noisy, quiet = desk.caller(), desk.caller()

    async def story():
        calls = [await asking(desk, caller) for caller in [noisy] * MAX_WAITING + [quiet]]
        with refused("approval.too_many"):
            await (await asking(desk, noisy))
        with refused("approval.too_large"):
            await (await asking(desk, quiet, {"text": "x" * 5000}))
        assert len(desk.approvals.listing()) == len(calls)

    desk.run(story())
