"""A daemon whose robot can be set moving, again and again, while the simulator's truth is recorded."""

import contextlib
import math
import os
import random
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from campaigns.faults.judge import RUN_ON_M
from campaigns.faults.shim import NO_COMPILER, Shim
from robotd.client import Job, RobotError
from robotd.common import processes as wiring
from sim.errors import SimError
from sim.harness.daemon import Daemon, running, wait_for
from sim.harness.files import START_POSE, capsule

Truth = dict[str, Any]

WATCHDOG_S = 0.15
# Under the daemon's own, so that the judge is punctual without ever delaying what it times.
_JUDGE_PRIORITY = wiring.CONTROL_PRIORITY - 10
_SAMPLE_S = 0.02
_STREAM_S = 0.05


def be_punctual() -> bool:
    """Real-time priority for this thread, where it is permitted."""
    return wiring.take_realtime_priority(_JUDGE_PRIORITY)


@contextlib.contextmanager
def repeating(action: Callable[[], object], every_s: float) -> Iterator[threading.Event]:
    """Run `action` on a thread until the block ends or the event is set."""
    done = threading.Event()

    def work() -> None:
        be_punctual()
        while not done.is_set():
            action()
            done.wait(every_s)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield done
    finally:
        done.set()
        if thread.is_alive():
            thread.join(20)


class Scene:
    def __init__(self, daemon: Daemon, shim: Shim | None, seed: int, led: bool) -> None:
        self.daemon, self.sim, self.shim = daemon, daemon.sim, shim
        self.run_on_m = RUN_ON_M if led else math.inf
        self.dice = random.Random(seed)
        state = daemon.client.state()
        self.servos: dict[str, tuple[str, int]] = {n: (s["bus"], s["id"]) for n, s in state["servos"].items()}
        self.wheels = [name for name in self.servos if name.endswith("wheel")]
        self.pids: dict[str, int] = state["processes"]
        self.jobs: list[Job] = []
        self.samples: list[Truth] = []
        self.silence = threading.Event()  # set it, and the streaming caller sends no more
        self.undo = contextlib.ExitStack()  # ends the present fault

    def require_shim(self) -> Shim:
        if self.shim is None:
            raise SimError(NO_COMPILER)
        return self.shim

    def signal(self, number: int, *processes: str) -> float:
        """Returns the moment just before."""
        at_s = time.monotonic()
        for name in processes:
            os.kill(self.pids[name], number)
        return at_s

    def freeze(self, name: str) -> float:
        handle = os.pidfd_open(self.pids[name])

        def thaw() -> None:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(handle, signal.SIGCONT)
            os.close(handle)

        self.undo.callback(thaw)
        return self.signal(signal.SIGSTOP, name)

    def restart(self) -> None:
        """Start a new daemon once the guardian has ended, leaving its children to finish by themselves."""
        assert self.daemon.process is not None
        self.daemon.process.wait(20)
        self.daemon.start()

    def prepare(self) -> None:
        """Enabled, at rest, and sure of its pose."""
        self.daemon.recover(30)
        self.daemon.client.stop_motion()
        wait_for("the base to rest", lambda: not self.daemon.client.state()["base"]["moving"])
        state, base = self.daemon.await_state("enabled"), self.sim.truth()["base"]
        self.pids, pose = state["processes"], state["pose"]
        if not pose["known"] or pose["uncertainty_m"] > 0.03 or _distance(pose, base) > 0.03:
            wait_for("a pose", lambda: self.daemon.client.set_pose(base["x"], base["y"], base["heading"]))

    @contextlib.contextmanager
    def moving(self) -> Iterator[None]:
        """Both arms and the head set off, and a caller streams to the base whatever happens."""
        truth, dice, client = self.sim.truth(), self.dice, self.daemon.client
        base = truth["base"]
        bearing = math.atan2(START_POSE[1] - base["y"], START_POSE[0] - base["x"]) - base["heading"]
        vx, omega = math.copysign(0.23, math.cos(bearing)), dice.uniform(-0.15, 0.15)

        def stream() -> None:
            with contextlib.suppress(RobotError):
                self.daemon.client.set_base_velocity(vx, 0, omega)

        self.jobs = []
        for arm, outward in (("left", 1), ("right", -1)):
            side = -0.03 if outward * truth["arms"][arm]["gripper_m"][1] > 0.07 else 0.17
            point = (dice.uniform(0.22, 0.25), outward * side, dice.uniform(0.15, 0.25))
            self.jobs.append(client.job(client.move_arm(*point, arm=arm, speed=0.15, wait=False)))
        pan = -math.copysign(40, truth["joints_deg"]["head_motor_1"])
        client.move_head(pan, dice.uniform(0, 20), speed=50, wait=False).check()
        self.samples = samples = []
        with (
            repeating(stream, _STREAM_S) as self.silence,
            repeating(lambda: samples.append(self.sim.truth()), _SAMPLE_S),
        ):
            yield

    def drive_on_alone(self) -> None:
        """Swap the stream for a slow job, which needs no more requests to keep the base moving."""
        self.silence.set()
        time.sleep(_STREAM_S)
        base = self.sim.truth()["base"]
        ahead_m = math.copysign(0.5, base["vx"])
        x, y = (
            base["x"] + ahead_m * math.cos(base["heading"]),
            base["y"] + ahead_m * math.sin(base["heading"]),
        )
        self.daemon.client.move_base(x, y, speed=0.1, reverse=ahead_m < 0, wait=False).check()

    def await_motion(self) -> Truth:
        """The truth at a random moment when the base and both arms move. Raises SimError if they do not."""
        time.sleep(self.dice.uniform(0.25, 0.9))

        def in_motion() -> Truth | None:
            truth = self.sim.truth()
            speeds = truth["joints_dps"]
            arms = [max(abs(speeds[m]) for m in speeds if m.startswith(arm)) for arm in truth["arms"]]
            return truth if truth["base"]["speed_mps"] > 0.03 and min(arms) > 3 else None

        truth = wait_for("the arms and the base to move", in_motion, 1.0)
        time.sleep(self.dice.uniform(0, 0.01))  # the simulator answers between exchanges, not at any phase
        return truth


def _distance(one: dict[str, float], other: dict[str, float]) -> float:
    turn = abs(math.remainder(one["heading"] - other["heading"], math.tau))
    return math.hypot(one["x"] - other["x"], one["y"] - other["y"]) + 0.3 * turn


@contextlib.contextmanager
def staged(folder: Path, seed: int = 0, physics: bool = True, wheel_control: str = "lead") -> Iterator[Scene]:
    try:
        shim = Shim(folder)
    except SimError:
        shim = None  # only the faults that need it fail
    world, env = {"physics": physics, "seed": seed}, shim.env if shim else None
    with running(
        folder, world, local=capsule(), env=env, extra=f'wheel_control = "{wheel_control}"'
    ) as daemon:
        yield Scene(daemon, shim, seed, wheel_control == "lead")
