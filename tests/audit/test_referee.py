import json
import os
import random

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from robotd.audit.verify import verify
from robotd.authority.keys import public_pem
from robotd.body.kinematics import tip
from robotd.cli.trail import app
from robotd.envelope.grant import BaseGrant, Budget, KeepOut
from robotd.envelope.messages import SetPose
from robotd.trail import events as ev
from robotd.trail import lines
from sim.harness.files import capsule
from tests.trail.kit import PUBLIC, Run, codes, events, forge

ARM, GRIP, HEAD, DRIVE, STREAM = 1, 2, 3, 4, 5


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("honest")
    run = Run(folder, file_bytes=7000)
    run.trail.append(ev.TokenChanged("issued", "lender"), run.caller.grant)
    run.trail.append(ev.TokenChanged("issued", "test", parent="lender"), run.caller.grant)
    assert run.do("move_arm", "arm_to_point", "left", 0.25, 0.1, 0.15) == "reached"
    assert run.do("grasp_arm", "grasp", "left", 99) == "reached"
    assert run.do("move_head", "head_to", 30, 10) == "reached"
    assert run.do("move_base", "drive_to", 1.5, 1.0) == "reached"
    run.stream(2.5, 0.2)
    assert run.do("move_arm", "arm_to_point", "left", 0.25, 0.1, 0.9) == "denied"
    run.recorder.called(run.caller, "observe", {})
    run.close()
    return folder


def test_a_recipe_needs_no_grant_but_no_skill_can_pass_as_one(tmp_path):
    run = Run(tmp_path)
    nobody = replace(run.caller, grant=replace(run.caller.grant, skills=frozenset()))
    for skill, digest in (("tidy", "abc"), ("tidy", ""), ("read_camera", "abc")):
        run.recorder.called(nobody, skill, {}, recipe=digest)
    run.close()
    found = verify(tmp_path, PUBLIC).violations.first
    assert [(it.code, it.detail.split()[0]) for it in found] == [
        ("grant.skill", "tidy"),
        ("grant.skill", "read_camera"),
    ]


def test_an_honest_run_is_legal_whole_and_file_by_file(honest):
    verdict, files = verify(honest, PUBLIC), lines.segments(honest)
    assert verdict.ok and verdict.actions == 5 and not verdict.excursions.count
    assert len(files) > 3 and events(honest, ev.Carried)
    assert all(verify(path, PUBLIC).ok for path in files)
    assert events(honest, ev.Decision)[1].clamped["force"][:2] == (99, 15)
    seconds = events(honest, ev.Streamed)
    assert sum(second.commands for second in seconds) == 25 and 3 <= len(seconds) <= 4 and seconds[-1].closed


def granting(change):
    return lambda e: [replace(e, grant=change(e.grant)) if isinstance(e, ev.Granted) else e]


def granted(**fields):
    return granting(lambda grant: replace(grant, **fields))


def left_arm(**fields):
    return granting(lambda grant: replace(grant, arms={"left": replace(grant.arms["left"], **fields)}))


def changed(kind, action, change):
    return lambda e: [change(e) if isinstance(e, kind) and e.action == action else e]


def before(action, *extra):
    return lambda e: [*extra, e] if isinstance(e, ev.Decision) and e.action == action else [e]


def both(first, second):
    return lambda event: [e for one in first(event) for e in second(one)]


def ending(action, **fields):
    return changed(ev.Outcome, action, lambda e: replace(e, end=replace(e.end, **fields)))


def deciding(action, **fields):
    return changed(ev.Decision, action, lambda e: replace(e, **fields))


HIGH = (0.0, 0.0, -1.5, 0.0, 0.0, 0.0)
YES = ev.ApprovalChanged("approved", "a", "test", "move_head")
ASKING = both(granted(approval=frozenset({"move_head"})), deciding(HEAD, approval="a"))
FORGERIES = [
    ("grant.skill", granted(skills=frozenset({"observe"}))),
    ("grant.skill", deciding(ARM, skill="read_joints")),
    ("grant.limb", granted(head=None)),
    ("grant.limb", granted(grippers={})),
    ("grant.workspace", left_arm(workspace_m=(0.05, -0.35, 0, 0.47, 0.09, 0.5))),
    ("grant.workspace", ending(ARM, arms={"left": HIGH})),
    ("grant.workspace", deciding(ARM, args={"x": 0.25, "y": 0.1, "z": 0.9})),
    ("grant.speed", left_arm(max_velocity_mps=0.05)),
    ("grant.speed", granted(base=BaseGrant((0, 0, 4, 3), 0.05))),
    ("grant.speed", changed(ev.Streamed, STREAM, lambda e: replace(e, top_mps=0.6))),
    ("grant.speed", changed(ev.Outcome, DRIVE, lambda e: replace(e, path=(), end=replace(e.end, t=0)))),
    ("grant.force", granted(grippers={"left": 5})),
    ("grant.force", changed(ev.Outcome, ARM, lambda e: replace(e, force_n=40))),
    ("grant.head", granting(lambda g: replace(g, head=replace(g.head, pan_deg=(-20, 20))))),
    ("grant.floor_area", granted(base=BaseGrant((0, 0, 1.4, 3), 0.5))),
    ("grant.floor_area", granted(base=BaseGrant((0, 0, 1.6, 3), 0.5))),
    ("grant.keep_out", granted(keep_out=(KeepOut("vase", "robot", (0.28, 0.22, 0.88, 0.36, 0.3, 0.94)),))),
    ("grant.keep_out", granted(keep_out=(KeepOut("dog", "floor", (1.5, 0.9, 0, 1.7, 1.1, 0.3)),))),
    ("grant.approval", ASKING),
    ("grant.approval", both(ASKING, before(HEAD, replace(YES, args={"pan": 1})))),
    ("grant.approval", granted(approval=frozenset({"observe"}))),
    ("outcome.false", ending(DRIVE, pose=(1.3, 1.0, 0.0))),
    ("outcome.unmeasured", ending(HEAD, head=None)),
    ("pose.unknown", changed(ev.Decision, DRIVE, lambda e: replace(e, start=replace(e.start, pose=None)))),
    ("budget.commands", granted(budget=Budget(max_commands=3))),
    ("budget.cents", both(granted(budget=Budget(max_money_cents=5)), deciding(ARM, spent=ev.Spent(cents=6)))),
    ("token.expired", deciding(HEAD, actor=ev.Actor("test", expires_s=0.1))),
    ("token.revoked", before(DRIVE, ev.TokenChanged("revoked", "lender"))),
    ("token.revoked", before(STREAM, ev.TokenChanged("revoked", "test"))),
    ("state.not_enabled", before(DRIVE, ev.StateChanged("stopped"))),
    ("record.malformed", deciding(ARM, applied=ev.Applied("arm", (), "left"))),
    ("record.undecided", changed(ev.Outcome, HEAD, lambda e: replace(e, action=77))),
]


@pytest.mark.parametrize(("code", "edit"), FORGERIES)
def test_right_hashes_and_signatures_do_not_save_an_illegal_run(honest, tmp_path, code, edit):
    verdict = verify(forge(honest, tmp_path / "forged", edit), PUBLIC)
    assert not verdict.problems.count and not verdict.ok
    assert code in codes(verdict.violations)


@pytest.mark.parametrize(
    "edit",
    [
        both(ASKING, before(HEAD, YES)),
        granted(budget=Budget(max_commands=5)),
        both(
            deciding(HEAD, actor=ev.Actor("test", expires_s=0.1)),
            changed(ev.Outcome, HEAD, lambda e: replace(e, outcome="killed", path=())),
        ),
        both(
            ending(ARM, arms={"left": HIGH}),
            changed(ev.Outcome, ARM, lambda e: replace(e, outcome="stalled")),
        ),
    ],
    ids=["approved", "budget just spent", "expired while planning", "shoved out"],
)
def test_these_are_legal(honest, tmp_path, edit):
    assert verify(forge(honest, tmp_path / "run", edit), PUBLIC).ok


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRAIL_SEEDS", "1"))))
def test_an_honest_daemon_is_never_disqualified(tmp_path, seed):
    """Tight grants that the robot starts outside of, targets on their edges, stalls and stops."""
    rng, run = random.Random(seed), Run(tmp_path, physics=seed % 4 == 3)
    sim, outcomes = run.sim, []
    for _ in range(2):
        box = [(0.1, rng.uniform(0.22, 0.4)), (rng.uniform(-0.2, 0.05), 0.2), (rng.uniform(0, 0.15), 0.3)]
        x, y = sim.state.pose.x + rng.uniform(0.1, 0.7), sim.state.pose.y
        zones = [
            {"name": "dog", "frame": "floor", "box_m": [[x, x + 0.3], [y - 0.1, y + 0.1], [0, 0.4]]},
            {"name": "vase", "frame": "robot", "box_m": [[0.3, 0.4], [0, rng.uniform(0.05, 0.15)], [0.8, 1]]},
        ]
        speeds = {"arm_mps": rng.choice([0.08, 0.25]), "base_mps": rng.choice([0.1, 0.5])}
        run.narrow(workspace_m=box, keep_out=rng.sample(zones, rng.randrange(3)), grip_n=6, **speeds)
        blocked = lambda: sim.rig.inject("block", motor="left_arm_shoulder_pan")  # noqa: E731
        for during in (None, rng.choice([None, blocked, sim.estop])):
            point = [rng.choice([*ends, rng.uniform(*ends)]) for ends in box]
            outcomes.append(run.do("move_arm", "arm_to_point", "left", *point, during=during))
            sim.rig.clear()
        if sim.state.latch.state == "stopped":
            sim.run(0.5)
            assert sim.reset().outcome == sim.enable().outcome == "reached"
        joints = {"shoulder_pan": rng.uniform(-30, 30), "wrist_flex": rng.uniform(-40, 40)}
        outcomes.append(run.do("move_arm_joints", "arm_to_joints", "left", joints))
        outcomes.append(run.do("grasp_arm", "grasp", "left", rng.choice([0, 20])))
        outcomes.append(run.do("move_head", "head_to", rng.choice([-80, 5]), rng.choice([-25, 20])))
        run.stream(1.5, rng.choice([-0.1, 0.4]), rng.choice([0, 0.5]))
        outcomes.append(run.do("move_base", "drive_to", sim.state.pose.x - 0.15, y, reverse=True))
    run.close()
    verdict = verify(tmp_path, PUBLIC)
    assert outcomes.count("reached") >= 4
    assert verdict.ok and not verdict.excursions.count, (verdict.violations, verdict.excursions)


def test_driving_to_the_areas_edge_and_back_from_outside_it_is_legal(tmp_path):
    run = Run(tmp_path)
    for area, vx in (((0, 0, 1.3, 3), 0.5), ((0, 0, 1.1, 3), -0.5)):
        run.caller = replace(run.caller, grant=replace(run.sim.grant, base=BaseGrant(area, 0.5)))
        run.stream(2.5, vx)
    assert run.do("move_base", "drive_to", 1.1, 1.0, reverse=True) == "reached"
    run.close()
    assert max(s.pose[0] for second in events(tmp_path, ev.Streamed) for s in second.path) > 1.25
    assert verify(tmp_path, PUBLIC).ok


def test_a_pose_given_between_two_pushes_of_the_stick_is_not_a_leap(tmp_path):
    run = Run(tmp_path)
    for x in (3.0, 2.0):
        assert run.do("set_base_velocity", "drive_velocity", 0.05, 0.0, 0.0, False) == "accepted"
        run.sim.run(0.6)
        assert run.sim.wait(run.sim.send(SetPose, x, 2.0, 0.0)).outcome == "reached"
    run.stream(1.0, 0.05)
    run.close()
    verdict = verify(tmp_path, PUBLIC)
    assert (verdict.ok, verdict.actions) == (True, 3), verdict.violations


@pytest.mark.parametrize("actor", [lambda _: ev.Actor("operator", True), lambda n: ev.Actor(f"agent#{n}")])
@pytest.mark.parametrize(
    ("budget", "found"),
    [
        (Budget(max_commands=5, wall_clock_secs=60), set()),
        (Budget(max_commands=4), {"budget.commands"}),
        (Budget(wall_clock_secs=5), {"budget.seconds"}),
    ],
)
def test_a_tasks_budget_binds_the_whole_run_whoever_calls(honest, tmp_path, actor, budget, found):
    def by_others(event):
        return [replace(event, actor=actor(event.action)) if isinstance(event, ev.Decision) else event]

    rules = replace(events(honest, ev.Granted)[0].grant, budget=budget)
    assert codes(verify(forge(honest, tmp_path / "run", by_others), rules=rules).violations) == found


def test_a_stream_is_counted_by_the_referee_itself(honest, tmp_path):
    forged = forge(honest, tmp_path / "run", granted(budget=Budget(max_commands=4)))
    finding = verify(forged, PUBLIC).violations.first[0]
    assert finding.code == "budget.commands" and finding.detail.startswith("set_base_velocity")


def cli(*args):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    return result.exit_code, result.output


def test_verify_show_and_export(honest, tmp_path):
    (key := tmp_path / "robot.pub").write_bytes(public_pem(PUBLIC))
    status, text = cli("verify", honest)
    assert status == 0 and "came from the trail itself" in text and "0 events follow" in text
    known = json.loads(cli("verify", honest, "--json")[1])["checkpoint"]
    assert cli("export", honest, tmp_path / "all")[0] == 0
    assert cli("export", honest, tmp_path / "all")[0] == 2
    assert cli("export", honest, tmp_path / "end", "--since", 30)[0] == 0
    assert 1 < verify(tmp_path / "end").first_seq <= 30
    status, text = cli("verify", tmp_path / "all", "--key", key, "--checkpoint", known)
    assert status == 0 and "itself" not in text
    assert cli("verify", lines.segments(honest)[0], "--checkpoint", known)[0] == 1
    assert cli("verify", tmp_path / "nothing")[0] == 1
    assert cli("verify", honest, "--checkpoint", "7")[0] == cli("verify", honest, "--key", honest)[0] == 2
    assert "force 99 to 15" in cli("show", honest)[1]
    last = json.loads(cli("show", honest, "--type", "decision", "-n", 1, "--json")[1])
    assert last["event"]["skill"] == "set_base_velocity"
    assert cli("show", honest, "--type", "decisions")[0] == 2


def test_rank_places_an_honest_run_above_a_forged_one_that_scores_more(honest, tmp_path):
    goals = [
        {"name": "reach", "arm": "left", "at_m": [0.25, 0.1, 0.15]},
        {"name": "drive", "at_m": [1.5, 1.0], "points": 2},
        {"name": "shelf", "arm": "left", "at_m": tip(HIGH), "points": 10},
    ]
    (task := tmp_path / "task.json").write_text(json.dumps({"version": 1, "ordered": False, "goals": goals}))
    forged = forge(honest, tmp_path / "forged", ending(ARM, arms={"left": HIGH}))
    unsigned = tmp_path / "unsigned"
    unsigned.write_bytes(lines.segments(honest)[0].read_bytes().rsplit(b'{"hash"', 1)[0])
    status, text = cli("rank", task, forged, unsigned, honest, lines.segments(honest)[-1], "--json")
    table = [(run["place"], run["score"]) for run in json.loads(text)["runs"]]
    assert status == 0 and table == [(1, 3), (2, 0), (None, 12), (None, 0)]
    task.write_text(json.dumps({"version": 1, "goals": [goals[0] | {"arm": "lefft"}]}))
    status, text = cli("rank", task, honest, "--json")
    assert status == 2 and "Did you mean `left`?" in text
    (tmp_path / "rules.json").write_text(json.dumps(capsule(grip_n=5)))
    task.write_text(json.dumps({"version": 1, "grant": "rules.json", "goals": goals}))
    status, text = cli("rank", task, honest)
    assert status == 1 and "DISQUALIFIED" in text and "grant.force" in text
    for bad in ({"version": 2, "goals": goals}, {"version": 1, "goals": [{"name": "vague"}]}):
        task.write_text(json.dumps(bad))
        assert cli("rank", task, honest)[0] == 2
