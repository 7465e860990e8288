"""Faults of a computer that is too slow: a starved gateway, and a disk that takes its time."""

import select
import socket
import time

from campaigns.faults.crowd import crowd
from campaigns.faults.fault import GATEWAY_S, STOP, Fault, check_stopped, estop, kept_alive
from campaigns.faults.judge import SPEED, Duty
from campaigns.faults.scene import Scene
from campaigns.harness.throttle import throttled
from robotd.client import Client
from sim.harness.files import capsule

CROWDED_S = 0.45
_LAPSE_S = 0.25  # of a streamed command
_RESTS_S = 1.0  # after its last one, a stream has lapsed and the wheels have been braked
_TELEOP_MPS, _TELEOP_S = 0.07, 2.4  # long enough for two more of the budget's commands


def starved(scene: Scene) -> Fault:
    """The stop comes as the crowd arrives or once it is at work, on a new connection or an open one."""
    dice = scene.dice
    manner, after_s = dice.choice(("many", "throng")), dice.choice((0.0, dice.uniform(0, 1.5)))
    return starved_by(manner, after_s, dice.random() < 0.5, scene)


def starved_by(manner: str, after_s: float, new_connection: bool, scene: Scene) -> Fault:
    """If the gateway cannot hear the stop in time, control must stop the robot without it."""
    port = scene.daemon.port
    scene.drive_on_alone()
    line = None if new_connection else kept_alive(scene)
    with throttled(scene.pids["gateway"], 1 / 8), crowd(port, manner):
        time.sleep(after_s)
        fault = Fault(time.monotonic(), Duty(CROWDED_S), ["estop", "gateway.frozen"])
        line = line or scene.undo.enter_context(socket.create_connection(("127.0.0.1", port), 30))
        line.sendall(STOP)
        time.sleep(CROWDED_S)
    check_stopped(line, fault)
    return fault


def heavy_request(scene: Scene) -> Fault:
    """The robot must drive on while a slow gateway works. Its first answer of each kind costs the most."""
    scene.drive_on_alone()
    lines = [kept_alive(scene) for _ in range(4)]
    head = f" HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {scene.daemon.token}\r\n\r\n"
    with throttled(scene.pids["gateway"], 1 / 16):
        for line, path in zip(lines, ("/openapi.json", "/skills", "/metrics", "/control"), strict=True):
            line.sendall(f"GET {path}{head}".encode())
        select.select(lines[:1], (), (), 1.0)
        time.sleep(0.4)
    return estop(scene, GATEWAY_S, calm_s=0.4)


def _slow_disk(scene: Scene, seconds: float) -> None:
    shim = scene.require_shim()
    scene.undo.callback(shim.slow_disk, 0)
    shim.slow_disk(seconds)


def late_frame(scene: Scene) -> Fault:
    """One drive frame, whose record takes 1.5 s to write. It must not set the base off by then."""
    scene.silence.set()
    fault = Fault(time.monotonic(), Duty(_RESTS_S, only_base=True))
    time.sleep(2 * _LAPSE_S)
    _slow_disk(scene, 1.5)
    sent_s = time.monotonic()
    with Client(scene.daemon.url) as other:
        other.set_base_velocity(0.1)
    scene.undo.close()
    time.sleep(0.1)
    speeds = [
        packet["time_s"] - sent_s
        for packet in scene.sim.wire_log(sent_s + _RESTS_S)
        for write in packet["writes"]
        if write["motor"] in scene.wheels and write["registers"].get(SPEED)
    ]
    if speeds:
        fault.problems.append(f"a wheel was driven {speeds[0]:.2f} s after the frame")
    return fault


def slow_teleoperation(scene: Scene) -> Fault:
    """A caller on a budget streams while each write takes 200 ms. Once under way, it keeps its speed."""
    grant = capsule() | {"budget": {"max_commands": 100, "wall_clock_secs": 100}}
    operator = scene.daemon.client
    issued = operator.issue_token("teleoperator", grant, 60)
    scene.silence.set()
    vx = _TELEOP_MPS if scene.sim.truth()["base"]["vx"] < 0 else -_TELEOP_MPS
    _slow_disk(scene, 0.2)
    give_up_s, cruising_s = time.monotonic() + 10, None
    with Client(scene.daemon.url, issued.token) as driver:
        while (now_s := time.monotonic()) < (cruising_s + _TELEOP_S if cruising_s else give_up_s):
            driver.set_base_velocity(vx)
            if cruising_s is None and scene.samples[-1]["base"]["vx"] / vx > 0.9:
                cruising_s = now_s
            time.sleep(0.03)
    fault = Fault(now_s, Duty(_RESTS_S, only_base=True))
    shares = [it["base"]["vx"] / vx for it in scene.samples if (cruising_s or 0) <= it["time_s"] <= now_s]
    if cruising_s is None or (kept := sum(shares) / len(shares)) < 0.9:
        fault.problems.append(f"it kept {kept:.0%} of its speed" if cruising_s else "it never got under way")
    return fault
