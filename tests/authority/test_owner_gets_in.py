"""Nothing that others can fill, and no file that can be derived again, keeps the owner out."""

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from robotd.authority import tokens
from robotd.authority.identity import Caller
from robotd.authority.keys import public_pem, robot_key
from robotd.authority.pairing import MAX_CODES, Pairing
from robotd.envelope.grant import Grant
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualGateway, run
from tests.authority.desk import Desk, refused

NOTHING = Grant("nothing")
ANOTHERS = public_pem(Ed25519PrivateKey.generate().public_key())


def head_moves(state_dir):
    async def main():
        robot = Lockstep(physics=False)
        async with VirtualGateway(robot, state_dir) as gateway:
            return (await gateway.call("move_head", pan=2, tilt=0))["outcome"] == "reached"

    return run(main())


def test_a_damaged_public_key_is_derived_again_and_the_robot_moves(tmp_path):
    assert head_moves(tmp_path)
    right = (public := tmp_path / "robot.pub").read_bytes()
    for damage in (b"", b"\xff\x00garbage", right[:60], ANOTHERS, None):
        public.unlink() if damage is None else public.write_bytes(damage)
        assert head_moves(tmp_path), damage
        assert public.read_bytes() == right
    public.unlink()
    public.mkdir()
    assert head_moves(tmp_path)
    assert [path.name for path in tmp_path.glob("trail*")] == ["trail"]


@pytest.mark.parametrize("public_too", [False, True])
def test_a_damaged_private_key_is_not_taken_for_a_damaged_public_one(tmp_path, public_too):
    state = tmp_path / "state"
    assert head_moves(state)
    robot_key(tmp_path / "other")
    (state / "robot.key").write_bytes((tmp_path / "other/robot.key").read_bytes())
    if public_too:
        (state / "robot.pub").write_bytes(b"garbage")
    before = (state / "robot.pub").read_bytes()
    assert not head_moves(state)
    assert (state / "robot.pub").read_bytes() == before


def test_the_owner_signs_in_and_revokes_with_every_token_lent(tmp_path):
    with Desk(tmp_path) as desk:
        lent = [desk.issue(NOTHING) for _ in range(tokens.MAX_ISSUED)]
        console = desk.who(desk.run(desk.sign_in("phone", 600)).token)
        with refused("token.too_many"):
            desk.issue(NOTHING, by=console)
        assert desk.revoke(lent[0].id, console) == [lent[0].id]
        desk.issue(NOTHING, by=console)


def test_one_console_too_many_signs_out_the_oldest(tmp_path):
    with Desk(tmp_path) as desk:
        oldest, *others = [desk.run(desk.sign_in("phone", 600)) for _ in range(tokens.MAX_CONSOLES + 1)]
        assert all(desk.who(issued.token).operator for issued in others)
        with refused("token.revoked"):
            desk.who(oldest.token)


def test_tokens_that_robotd_issues_for_others_take_none_of_the_owners_room(tmp_path, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_ISSUED", 2)
    with Desk(tmp_path) as desk:
        for by in (Caller("peer abc", NOTHING, operator=True), desk.operator):
            desk.issue(NOTHING, by=by)
            desk.issue(NOTHING, by=by)
            with refused("token.too_many"):
                desk.issue(NOTHING, by=by)


def test_a_tap_at_the_screen_voids_none_of_the_owners_codes():
    pairing = Pairing(lambda: 0.0)
    codes = [pairing.offer().code for _ in range(MAX_CODES)]
    pairing.offer(on_screen=True)
    for code in codes:
        pairing.redeem(code)
    assert pairing.on_screen
