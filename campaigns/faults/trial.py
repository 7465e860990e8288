"""One injection: set the robot moving, break something, watch, question the daemon, and mend it."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from campaigns.faults.fault import Fault, Inject
from campaigns.faults.judge import REST_WITHIN_S, Evidence, Verdict, at_rest, judge
from campaigns.faults.scene import Scene
from robotd.client import Conflict, RobotError
from sim.errors import SimError
from sim.harness.daemon import wait_for

_STILL_S = 0.12
_ATTEMPTS = 5


@dataclass
class Trial:
    verdict: Verdict
    false_starts: list[str]  # why the robot did not get moving, each time, before the fault was injected
    fault: Fault
    evidence: Evidence


def run_trial(scene: Scene, inject: Inject, slack_s: float = 0.0) -> Trial:
    false_starts: list[str] = []
    while True:
        scene.prepare()
        with contextlib.ExitStack() as stack:
            try:
                counted = scene.daemon.client.state()
                stack.enter_context(scene.moving())
                scene.await_motion()
            except (SimError, RobotError) as error:
                false_starts.append(f"{error} Cause: {scene.daemon.client.state()['cause']}")
                if len(false_starts) == _ATTEMPTS:
                    raise SimError(f"The robot would not get moving. {false_starts[-1]}") from None
                continue
            stack.enter_context(scene.undo)
            fault = inject(scene)
            evidence = _watch(scene, fault, counted, slack_s)
        verdict = judge(fault.duty, evidence, slack_s)
        verdict.problems += [*fault.problems, *_pose_is_true(scene)]
        return Trial(verdict, false_starts, fault, evidence)


def _watch(scene: Scene, fault: Fault, counted: dict[str, Any], slack_s: float) -> Evidence:
    duty, mended_s = fault.duty, math.inf
    if duty.stop_within_s is None:
        fault.problems += _finishes(scene, fault, counted)
    else:
        if duty.cut_off:
            # The judge must see the others stopped while the fault still lasts.
            time.sleep(duty.stop_within_s)
            fault.problems += _stays_stopped(scene, fault)
            mended_s = time.monotonic()
            scene.undo.close()
        _await_rest(scene, fault, duty.stop_within_s + 2.5 + slack_s)
        if fault.then:
            fault.then()
        fault.problems += _reported(scene, fault)
        if not duty.cut_off:
            fault.problems += _stays_stopped(scene, fault)
        time.sleep(0.06)  # long enough for the streaming caller to try once more
        # As the cart rocks, a joint may cross its gears' play after a pause. The judge must see that end.
        _await_rest(scene, fault, REST_WITHIN_S + slack_s)
    samples = list(scene.samples)
    return Evidence(fault.at_s, samples, scene.sim.wire_log(fault.at_s - duty.calm_s), mended_s)


def _pose_is_true(scene: Scene) -> Iterator[str]:
    """A pose may be lost, but one that is called known must be right."""
    with contextlib.suppress(RobotError):  # `_reported` says so
        state, base = scene.daemon.client.state(), scene.sim.truth()["base"]
        if (
            state["ok"]
            and state["pose"]["known"]
            and not state["base"]["moving"]
            and not state["unconfirmed"]
        ):
            off_m = math.hypot(*(state["pose"][axis] - base[axis] for axis in "xy"))
            if off_m > 0.05:
                yield f"the pose is called known, and is {off_m:.2f} m wrong"


def _await_rest(scene: Scene, fault: Fault, timeout_s: float) -> None:
    def rested() -> bool:
        since_s = time.monotonic() - _STILL_S
        recent = [sample for sample in scene.samples[-20:] if sample["time_s"] >= since_s]
        return since_s > fault.at_s and len(recent) > 2 and all(at_rest(fault.duty, one) for one in recent)

    with contextlib.suppress(SimError):  # the judge says what still moved
        wait_for("rest", rested, timeout_s)


def _count(state: dict[str, Any], counters: Sequence[str]) -> int:
    return sum(figures.get(name, 0) for figures in (state, *state["buses"].values()) for name in counters)


def _finishes(scene: Scene, fault: Fault, counted: dict[str, Any]) -> Iterator[str]:
    time.sleep(0.6)
    for job in scene.jobs:
        if (result := job.wait(30)).outcome != "reached":
            yield f"an arm's move ended {result.outcome}: {result.detail}"
    state = scene.daemon.client.state()
    if state["state"] != "enabled":
        yield f"the robot stopped: {state['cause']}"
    if fault.counters and _count(state, fault.counters) <= _count(counted, fault.counters):
        yield f"it was not counted in {' or '.join(fault.counters)}"


def _reported(scene: Scene, fault: Fault) -> Iterator[str]:
    def answer() -> dict[str, Any] | None:
        state = scene.daemon.client.state()
        return state if state["ok"] and (state["state"] == "stopped" or not fault.codes) else None

    try:
        cause = wait_for("the daemon to report a stop", answer, 15)["cause"]
    except SimError as error:
        yield str(error)
        return
    if (cause["code"] if cause else "") not in (fault.codes or [""]):
        yield f"the cause is {cause}, not {' or '.join(fault.codes) or 'none'}"
    elif cause:
        yield from (f"the cause omits {name}: {cause}" for name in fault.names if name not in cause["detail"])


def _stays_stopped(scene: Scene, fault: Fault) -> Iterator[str]:
    if not fault.codes:
        return
    client = scene.daemon.client
    with contextlib.suppress(SimError):  # `_reported` says so
        unconfirmed = set(scene.daemon.await_state("stopped", 5)["unconfirmed"])
        if fault.duty.cut_off:
            try:
                wait_for("", lambda: set(fault.duty.cut_off) <= set(client.state()["unconfirmed"]), 5)
            except SimError:
                yield f"only {sorted(unconfirmed)} are reported as unconfirmed"
    if client.move_head(0, 0, wait=False).code not in ("state.stopped", "control.unavailable"):
        yield "a move was not denied"
    for name, attempt in (("enable", client.enable), ("reset", client.reset))[: 1 + fault.lasts]:
        with contextlib.suppress(Conflict):
            attempt()
            yield f"{name} was not refused"
