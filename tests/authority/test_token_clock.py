import random

from robotd.authority.identity import Unidentified
from tests.authority.desk import DAY, Desk, refused

YEAR = 365 * DAY


def left_s(desk, token):
    try:
        return desk.who(token).expires_s - desk.up_s
    except Unidentified:
        return None


def test_expiry_is_announced_without_a_request(desk):
    parent, heard = desk.caller(ttl_s=10), []
    child = desk.caller(by=parent)
    desk.tokens.listeners.add(lambda change: heard.append((change.kind, change.token.caller)))
    desk.wait(9.9)
    assert heard == []
    desk.wait(0.2)
    assert heard == [("expired", parent.id), ("expired", child.id)]


def test_a_date_that_goes_back_adds_nothing_while_running_or_across_a_restart(desk):
    token = desk.issue().token
    desk.date_s -= DAY
    desk.wait(100)
    assert left_s(desk, token) == 500
    desk.crash()
    desk.up_s += 100
    desk.date_s -= YEAR
    desk.start()
    assert left_s(desk, token) == 400


def test_what_a_step_forward_took_is_not_given_back(desk):
    short, long = desk.issue(ttl_s=100).token, desk.issue().token
    desk.date_s += 200
    desk.wait(0)
    desk.date_s -= 200
    desk.restart()
    assert left_s(desk, long) == 400
    with refused("token.expired"):
        desk.who(short)


def test_time_switched_off_counts(desk):
    token = desk.issue().token
    desk.reboot(date_moves_s=200)
    assert left_s(desk, token) == 400


def test_a_boot_with_an_old_date_holds_tokens_until_the_clock_is_set(desk):
    short, long = desk.issue(ttl_s=7200).token, desk.issue(ttl_s=2 * DAY).token
    desk.reboot(date_moves_s=-60)
    desk.restart()
    desk.wait(600)
    with refused("token.clock"):
        desk.who(short)
    assert left_s(desk, desk.issue().token) == 600
    desk.date_s += DAY
    assert left_s(desk, long) == DAY - 540
    with refused("token.expired"):
        desk.who(short)


def test_new_tokens_work_after_the_date_was_once_far_ahead(desk):
    desk.date_s += 70 * YEAR
    desk.issue()
    desk.reboot(date_moves_s=-70 * YEAR)
    token = desk.issue().token
    desk.reboot(date_moves_s=100)
    assert left_s(desk, token) == 500


def test_no_history_of_clocks_revives_or_lengthens_a_token(tmp_path):
    rng, answered = random.Random(4), 0
    with Desk(tmp_path) as desk:
        most_s = {}
        for _ in range(150):
            step_s, passed_s = rng.choice([-YEAR, -500, -5, 5, 500, YEAR]), 0
            match rng.randrange(10):
                case 0 | 1 | 2:
                    ttl_s = rng.choice([30, 300, 3000])
                    most_s[desk.issue(ttl_s=ttl_s).token] = ttl_s
                case 3:
                    desk.date_s += step_s
                case 4:
                    desk.restart()
                case 5:
                    desk.reboot(step_s)
                    passed_s = desk.up_s
                case _:
                    desk.wait(passed_s := rng.choice([1, 20, 200]))
            most_s = {token: most - passed_s for token, most in list(most_s.items())[-6:]}
            for token, most in most_s.items():
                try:
                    most_s[token] = desk.who(token).expires_s - desk.up_s
                except Unidentified as refusal:
                    most_s[token] = most if refusal.code == "token.clock" else 0
                else:
                    answered += 1
                    assert 0 < most_s[token] <= most + 1e-3
    assert answered > 100
