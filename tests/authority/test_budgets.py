import asyncio

import msgspec
import pytest

from robotd.authority.budgets import AHEAD_S, MOTION, Cost, Exhausted, Spent, cents
from robotd.authority.tokens import token_id
from tests.authority.desk import Desk, budgeted, refused

STREAM = Cost(stream_s=0.25)


@pytest.mark.parametrize(
    ("limit", "cost", "times", "code"),
    [
        ({"max_commands": 0}, MOTION, 0, "commands"),
        ({"max_commands": 0}, STREAM, 0, "commands"),
        ({"wall_clock_secs": 0}, MOTION, 0, "time"),
        ({"wall_clock_secs": 0}, STREAM, 0, "time"),
        ({"max_commands": 3, "max_money_cents": 0}, MOTION, 3, "commands"),
        ({"max_money_cents": 10}, Cost(cents=4), 2, "money"),
        ({"max_api_calls": 2, "max_commands": 0}, Cost(api_calls=1), 2, "api_calls"),
    ],
)
def test_a_budget_allows_its_amount_and_no_more_even_after_a_crash(desk, limit, cost, times, code):
    token = desk.issue(budgeted(**limit)).token
    for _ in range(times):
        desk.budgets.check(desk.who(token), cost)
        desk.charge(desk.who(token), cost).close()
        desk.crash()
        desk.start()
    with refused(f"budget.{code}") as caught:
        desk.charge(desk.who(token), cost)
    assert caught.type is Exhausted
    desk.charge(desk.who(token), Cost())


def test_money_is_rounded_up_and_never_negative():
    assert [cents(amount) for amount in (0, 1e-9, 0.07, 0.071, 1.1, 3)] == [0, 1, 7, 8, 110, 300]
    with pytest.raises(ValueError):
        Cost(cents=-1)


def test_children_spend_their_ancestors_budget_and_nobody_elses(tmp_path):
    with Desk(tmp_path, ceiling=budgeted(max_commands=3)) as desk:
        top, other = desk.caller(), desk.caller()
        low = desk.caller(by=desk.caller(by=top))
        for caller in (low, top, low):
            desk.charge(caller, MOTION).close()
        for caller in (top, low, desk.caller(by=top)):
            with refused("budget.commands"):
                desk.charge(caller, MOTION)
        assert desk.budgets.spent(token_id(low.id)).commands == 2
        for caller in [other, desk.who(None)] * 3 + [desk.operator] * 5:
            desk.charge(caller, MOTION).close()


def test_the_local_budget_survives_a_restart_and_renews_at_enable(tmp_path):
    with Desk(tmp_path, local=budgeted(max_commands=1)) as desk:
        desk.charge(desk.who(None), MOTION).close()
        desk.restart()
        with refused("budget.commands"):
            desk.charge(desk.who(None), MOTION)
        desk.budgets.renew_local()
        before = desk.charge(desk.who(None), MOTION)
        desk.budgets.renew_local()
        before.close(refund=True)
        assert desk.budgets.spent("local") == Spent()


def test_calls_at_once_cannot_overspend(desk):
    caller = desk.caller(budgeted(max_commands=5))

    async def crowd():
        calls = [desk.budgets.charge(caller, MOTION) for _ in range(40)]
        return await asyncio.gather(*calls, return_exceptions=True)

    assert sum(isinstance(answer, Exhausted) for answer in desk.run(crowd())) == 35


def test_a_command_that_never_started_is_refunded_once(desk):
    caller = desk.caller(budgeted(max_commands=1))
    charge = desk.charge(caller, MOTION)
    charge.close(refund=True)
    charge.close(refund=True)
    desk.charge(caller, MOTION)
    with refused("budget.commands"):
        desk.charge(caller, MOTION)


def test_overlapping_motions_share_one_deadline_and_rest_is_free(desk):
    top = desk.caller(budgeted(wall_clock_secs=10))
    child, began_s = desk.caller(by=top), desk.up_s
    first = desk.charge(top, MOTION)
    desk.wait(2)
    second = desk.charge(child, MOTION)
    assert first.deadline_s == second.deadline_s == began_s + 10
    desk.wait(1)
    first.close()
    desk.wait(1)
    second.close()
    desk.wait(100)
    desk.restart()
    assert desk.budgets.check(child, MOTION) == 6


def test_a_crash_during_a_motion_never_gives_time_back(desk):
    caller = desk.caller(budgeted(wall_clock_secs=60))
    desk.charge(caller, MOTION)
    for _ in range(73):
        desk.wait(0.1)
    desk.crash()
    desk.start()
    assert 7.3 <= desk.budgets.spent(token_id(caller.id)).seconds <= 7.3 + AHEAD_S


@pytest.mark.parametrize("rate_hz", [4, 32])
def test_a_stream_pays_by_time_whatever_its_rate(desk, rate_hz):
    caller = desk.caller(budgeted(wall_clock_secs=3, max_commands=100))
    for _ in range(3 * rate_hz):
        desk.charge(caller, STREAM).close()
        desk.wait(1 / rate_hz)
    assert desk.budgets.spent(token_id(caller.id)) == Spent(commands=3, seconds=3)
    with refused("budget.time"):
        desk.charge(caller, STREAM)


def test_a_token_revoked_while_its_spending_is_saved_does_not_move(desk, monkeypatch):
    caller, saved = desk.caller(budgeted(max_commands=5)), desk.store.saved

    async def revoked_meanwhile(ticket):
        monkeypatch.setattr(desk.store, "saved", saved)
        await desk.tokens.revoke(desk.operator, token_id(caller.id))

    monkeypatch.setattr(desk.store, "saved", revoked_meanwhile)
    with refused("token.revoked"):
        desk.charge(caller, MOTION)


@pytest.mark.parametrize("write_s", [0.4, 3.0])
def test_a_stream_is_paid_ahead_so_that_a_slow_disk_neither_holds_it_up_nor_unspends_it(
    desk, monkeypatch, write_s
):
    """A write of 0.4 s is one `fsync` of 200 ms queued behind another."""
    caller, writes = desk.caller(budgeted(wall_clock_secs=999, max_commands=999)), []

    def put(rows):
        writes.append((desk.up_s + write_s, msgspec.json.decode(*rows.values(), type=Spent)))
        return len(writes)

    monkeypatch.setattr(desk.store, "put", put)
    waits = 0
    for _ in range(150):
        charge = desk.budgets.reserve(caller, STREAM)
        spent, written_s = desk.budgets.spent(token_id(caller.id)), writes[charge.ticket - 1][0]
        # A crash from now on leaves this write or a later one.
        for _, row in writes[charge.ticket - 1 :]:
            assert row.commands >= spent.commands and row.seconds >= spent.seconds + STREAM.stream_s - 0.001
        waits += written_s > desk.up_s
        desk.wait(max(0.05, written_s - desk.up_s + 1e-6))
        charge.close()
    assert waits == 1 or write_s > AHEAD_S
    desk.wait(2)
    assert writes[-1][1].commands == desk.budgets.spent(token_id(caller.id)).commands
