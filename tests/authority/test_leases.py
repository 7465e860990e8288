from robotd.authority.tokens import token_id
from robotd.envelope.ready import ready_grant
from tests.authority.desk import refused


def holders(desk):
    return {lease.limb: lease.holder for lease in desk.leases.listing()}


def test_a_motion_holds_its_limb_and_the_second_caller_is_told_by_whom(desk):
    first, second = desk.caller(subject="planner"), desk.caller()
    old, new = desk.leases.hold(first, "left_arm"), desk.leases.hold(first, "left_arm")
    old(), old()
    with refused("limb.busy") as caught:
        desk.leases.hold(second, "left_arm")
    assert first.id in caught.value.detail
    desk.leases.hold(second, "right_arm")
    new()
    assert holders(desk) == {"right_arm": second.id}


def test_a_stream_holds_its_limb_until_it_lapses_or_the_robot_stops(desk):
    caller = desk.caller()
    for end in (lambda: desk.wait(0.06), lambda: desk.halted("estop", "Stopped.")):
        desk.leases.hold(caller, "base", stream_s=0.25)()
        desk.wait(0.2)
        assert holders(desk) == {"base": caller.id}
        end()
        assert holders(desk) == {}


def test_a_lease_lasts_while_it_is_renewed_and_a_motion_outlasts_it(desk):
    caller, heard = desk.caller(), []
    desk.leases.listeners.add(lambda change: heard.append((change.kind, len(desk.leases.listing()))))
    desk.leases.acquire(caller, ["base"], 2)
    desk.leases.hold(caller, "base")()
    desk.wait(1.5)
    desk.leases.renew(caller, ["base"], 2)
    desk.wait(1.5)
    assert desk.leases.listing()[0].expires_in_s == 0.5
    let_go = desk.leases.hold(caller, "base")
    desk.wait(1)
    with refused("lease.lost"):
        desk.leases.renew(caller, ["base"])
    assert holders(desk) == {"base": caller.id}
    let_go()
    assert heard == [("taken", 1), ("lapsed", 0)]


def test_only_a_higher_rank_displaces(desk):
    agent, human, heard = desk.caller(), desk.caller(rank="teleoperator"), []
    desk.leases.listeners.add(heard.append)
    desk.leases.acquire(agent, ["base"])
    let_go = desk.leases.hold(agent, "base")
    assert desk.leases.check(human, "base") == agent.id and holders(desk) == {"base": agent.id}
    desk.leases.hold(human, "base")
    let_go()
    for loser in (agent, desk.who(None), desk.caller(rank="teleoperator")):
        with refused("limb.busy"):
            desk.leases.hold(loser, "base")
    with refused("lease.lost"):
        desk.leases.renew(agent, ["base"])
    desk.leases.hold(desk.operator, "base")
    displaced = [(change.holder, change.by) for change in heard if change.kind == "displaced"]
    assert displaced == [(agent.id, human.id), (human.id, "operator")]


def test_a_refused_request_takes_and_displaces_nothing(desk):
    agent, human = desk.caller(), desk.caller(ready_grant("tabletop"), rank="teleoperator")
    desk.leases.acquire(agent, ["left_arm"])
    desk.leases.acquire(desk.operator, ["head"])
    for code, limb, ttl_s in [
        ("limb.busy", "head", 5),
        ("grant.limb", "base", 5),
        *(("request.argument", "right_arm", ttl_s) for ttl_s in (0, 61, float("nan"))),
    ]:
        with refused(code):
            desk.leases.acquire(human, ["left_arm", limb], ttl_s)
    desk.leases.release(human.id, ["left_arm"])
    assert holders(desk) == {"left_arm": agent.id, "head": "operator"}
    desk.revoke(token_id(agent.id))
    assert holders(desk) == {"head": "operator"}
