"""Each fault: how it is injected into a moving robot, and the right behaviour under it."""

import email.utils
import http.client
import os
import resource
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from campaigns.faults import slowness
from campaigns.faults.crowd import crowd
from campaigns.faults.fault import AT_ONCE_S, GATEWAY_S, Fault, Inject, estop
from campaigns.faults.judge import Duty
from campaigns.faults.scene import WATCHDOG_S, Scene
from robotd.client import RobotError
from sim.errors import SimError
from sim.harness.daemon import wait_for

_PROOF_S = 0.08  # for which heat, a low supply or a status bit must last; a high supply, twice that
MUTE_S = 0.1 + AT_ONCE_S
AUDIT_S = 0.5 + AT_ONCE_S  # the settings of each servo are read twice a second
RESTART_S = 5.0


def _begin(scene: Scene, kind: str, **args: object) -> float:
    scene.undo.callback(scene.sim.clear)
    return scene.sim.inject(kind, **args)


def _any_servo(scene: Scene, wheel: bool | None = None) -> str:
    """Each role is as likely as another, though most servos are arm joints."""
    roles = {
        True: ["wheel"],
        False: ["_arm_", "gripper", "head"],
        None: ["_arm_", "gripper", "head", "wheel"],
    }
    role = scene.dice.choice(roles[wheel])
    return scene.dice.choice([name for name in scene.servos if role in name])


def _noise(kind: str, scene: Scene, **args: object) -> Fault:
    return Fault(
        _begin(scene, kind, **args),
        Duty(),
        counters=["echoes"] if kind == "echo" else ["corrupt_replies", "stray_bytes"],
    )


def _stray_bytes(scene: Scene) -> Fault:
    return _noise("stray_bytes", scene, count=scene.dice.randint(1, 40))


def _false_position(once: bool, scene: Scene) -> Fault:
    motor, dice = _any_servo(scene), scene.dice
    if dice.random() < 0.5:
        ticks = dice.choice((-1, 1)) * dice.randint(250, 2000)
        at_s = _begin(scene, "position_jump", motor=motor, ticks=ticks, once=once)
    else:
        value = dice.choice((-1, 1)) * dice.randint(4096, 32767)
        at_s = _begin(scene, "position_reading", motor=motor, value=value, once=once)
    if once:
        return Fault(at_s, Duty(), counters=["rejected_readings"])
    return Fault(at_s, Duty(MUTE_S), ["servo.implausible"], [motor])


def _mute(wheel: bool, scene: Scene) -> Fault:
    motor, deaf = _any_servo(scene, wheel), scene.dice.random() < 0.5
    duty = Duty(MUTE_S, cut_off=[motor] if deaf else [], run_on_m=scene.run_on_m)
    at_s = _begin(scene, "mute", motor=motor, deaf=deaf)
    return Fault(at_s, duty, ["servo.mute"], [f"id {scene.servos[motor][1]} ({motor})"], lasts=True)


def _bus(scene: Scene, wheels: bool) -> tuple[str, dict[int, str]]:
    wheel_bus = scene.servos[scene.wheels[0]][0]
    bus = next(bus for bus, _ in scene.servos.values() if (bus == wheel_bus) == wheels)
    return bus, {servo_id: name for name, (on, servo_id) in scene.servos.items() if on == bus}


def _loose_cable(wheels: bool, scene: Scene) -> Fault:
    bus, motors = _bus(scene, wheels)
    after_id = scene.dice.choice([0, *sorted(motors)[:-1]])
    lost = {servo_id: name for servo_id, name in motors.items() if servo_id > after_id}
    at_s = _begin(scene, "break_chain", bus=bus, after_id=after_id)
    names = [f"id {servo_id} ({name})" for servo_id, name in lost.items()]
    duty = Duty(MUTE_S, cut_off=list(lost.values()), run_on_m=scene.run_on_m)
    return Fault(at_s, duty, ["servo.mute"], names, lasts=True)


def _unplug(wheels: bool, scene: Scene) -> Fault:
    bus, motors = _bus(scene, wheels)
    duty = Duty(AT_ONCE_S, cut_off=list(motors.values()), run_on_m=scene.run_on_m)
    return Fault(_begin(scene, "unplug", bus=bus), duty, ["bus.lost"], [f"{bus} bus"], lasts=True)


def _fault_bit(scene: Scene) -> Fault:
    motor = _any_servo(scene)
    bits, name = scene.dice.choice(
        [(1, "voltage"), (2, "encoder"), (4, "heat"), (8, "current"), (32, "overload")]
    )
    duty = Duty(AT_ONCE_S + (_PROOF_S if bits < 8 else 0), unpowered=[motor] if bits > 2 else [])
    at_s = _begin(scene, "fault_bits", motor=motor, bits=bits)
    return Fault(at_s, duty, ["servo.faulted"], [motor, name], lasts=True)


def _restart(scene: Scene) -> Fault:
    motor = _any_servo(scene)
    at_s = _begin(scene, "restart", motor=motor, down_s=scene.dice.choice((0, 0, 0.03, 0.5)))
    return Fault(at_s, Duty(MUTE_S, unpowered=[motor]), ["servo.restarted", "servo.mute"], [motor])


def _supply(scene: Scene) -> Fault:
    volts = scene.dice.choice((8.0, 8.8, 13.4, 15.0))
    at_s = _begin(scene, "supply", volts=volts)
    duty = Duty(AT_ONCE_S + _PROOF_S * (1 if volts < 9 else 2))
    return Fault(at_s, duty, ["servo.voltage"], ["9.0 to 13.0 V"], lasts=True)


def _hot_gripper(scene: Scene) -> Fault:
    arm, sim, client = scene.dice.choice(("left", "right")), scene.sim, scene.daemon.client
    motor, problems = f"{arm}_arm_gripper", []

    def servo() -> dict[str, float]:
        return dict(sim.truth()["servos"][motor])

    def expect(what: str, probe: Callable[[], bool], timeout_s: float) -> None:
        try:
            wait_for(what, probe, timeout_s)
        except SimError as error:
            problems.append(str(error))

    # An earlier trial may have dropped this arm on the cart, and it is only now lifting away.
    wait_for("room for the jaw", lambda: client.set_gripper(25, arm=arm))
    _begin(scene, "block", motor=motor)
    client.grasp_arm(15, arm=arm).check()
    cold = abs(servo()["duty"])
    _begin(scene, "temperature", motor=motor, celsius=61)
    expect("the gripper to back off", lambda: 0 < abs(servo()["duty"]) < 0.6 * cold, 2)
    time.sleep(0.2)
    if not servo()["torque_on"] or client.health().state != "enabled":
        problems.append("the gripper let go below the heat floor")
    at_s = _begin(scene, "temperature", motor=motor, celsius=66.5)
    released = partial(expect, "the gripper to be released", lambda: not servo()["torque_on"], 10)
    duty = Duty(_PROOF_S + AT_ONCE_S, unpowered=[motor])
    return Fault(at_s, duty, ["servo.hot"], [motor, "65 C"], lasts=True, then=released, problems=problems)


def _register_changed(scene: Scene) -> Fault:
    motor = _any_servo(scene)
    changes = [(13, 100), (19, 0), (28, 511), (36, 100), (41, 5), (16, 900), (15, 45)]
    changes += [(37, 12)] if motor in scene.wheels else [(9, 1), (11, 4094), (21, 40)]
    address, value = scene.dice.choice(changes)
    was = scene.sim.register(motor, address)
    scene.undo.callback(scene.sim.inject, "write_register", motor=motor, address=address, value=was)
    at_s = scene.sim.inject("write_register", motor=motor, address=address, value=value)
    return Fault(at_s, Duty(AUDIT_S), ["servo.drift"], [motor, f"register {address}"])


def _silent_caller(scene: Scene) -> Fault:
    """Its last command lapses after 250 ms, and the base brakes. The arms finish their own moves."""
    scene.silence.set()
    return Fault(time.monotonic(), Duty(1.0, only_base=True))


def _kill_control(scene: Scene) -> Fault:
    return Fault(scene.signal(signal.SIGKILL, "control"), Duty(AT_ONCE_S), ["control.died"])


def _kill_mid_packet(scene: Scene) -> Fault:
    """The wire is left with the start of a goal packet, which half the time swallows the next write too."""
    torn = bytes.fromhex("FFFFFE4C832A08") + bytes(scene.dice.randint(0, 40))
    ports = [os.open(port, os.O_WRONLY | os.O_NOCTTY) for port in scene.sim.ports.values()]
    at_s = scene.signal(signal.SIGSTOP, "control")
    for port in ports:
        os.write(port, torn)
        os.close(port)
    if scene.dice.random() < 0.5:
        _begin(scene, "cut_write")
    scene.signal(signal.SIGKILL, "control")
    return Fault(at_s, Duty(AT_ONCE_S), ["control.died"])


def _kill_gateway(scene: Scene) -> Fault:
    return Fault(scene.signal(signal.SIGKILL, "gateway"), Duty(AT_ONCE_S), ["gateway.died"])


def _kill_guardian(scene: Scene) -> Fault:
    at_s = scene.signal(signal.SIGKILL, "guardian")
    return Fault(at_s, Duty(AT_ONCE_S), ["guardian.died"], then=scene.restart)


def _freeze_control(scene: Scene) -> Fault:
    return Fault(scene.freeze("control"), Duty(WATCHDOG_S + AT_ONCE_S), ["control.frozen"])


def _freeze(name: str, within_s: float, scene: Scene) -> Fault:
    return Fault(scene.freeze(name), Duty(within_s), [f"{name}.frozen"], then=scene.undo.close)


def _kill_all(scene: Scene) -> Fault:
    """Nothing is left to write a stop, so wheels that are not led turn until the next daemon starts."""
    at_s = time.monotonic()
    os.killpg(scene.pids["guardian"], signal.SIGKILL)
    scene.restart()
    return Fault(at_s, Duty(RESTART_S, run_on_m=scene.run_on_m), ["daemon.died"])


def _terminate(scene: Scene) -> Fault:
    return Fault(scene.signal(signal.SIGTERM, "guardian"), Duty(AT_ONCE_S), then=scene.restart)


def _clock_jump(scene: Scene) -> Fault:
    shim, shift_s = scene.require_shim(), scene.dice.choice((-3600, 3600))
    scene.undo.callback(shim.shift_clock, 0)
    shim.shift_clock(shift_s)
    connection = http.client.HTTPConnection("127.0.0.1", scene.daemon.port, timeout=10)
    connection.request("GET", "/health")
    date = email.utils.parsedate_to_datetime(connection.getresponse().headers["Date"])
    connection.close()
    if abs(date.timestamp() - time.time() - shift_s) > 60:
        raise SimError("The daemon's wall clock did not jump.")
    time.sleep(0.5)
    return estop(scene, calm_s=0.5)


def _disk_full(scene: Scene) -> Fault:
    """Only the gateway writes files, and from now on it can add no byte to any."""
    pid, client = scene.pids["gateway"], scene.daemon.client
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, before[1]))
    scene.undo.callback(resource.prlimit, pid, resource.RLIMIT_FSIZE, before)
    time.sleep(0.3)
    fault = estop(scene, calm_s=0.3)
    try:
        wait_for("the failure to be reported", lambda: client.state()["saving_failure"], 5)
    except (SimError, RobotError) as error:
        fault.problems.append(str(error))
    return fault


def _crowd(manner: str, scene: Scene) -> Fault:
    scene.drive_on_alone()
    with crowd(scene.daemon.port, manner) as statuses:
        time.sleep(1.0)
        fault = estop(scene, slowness.CROWDED_S, calm_s=1.0)
        if manner != "slow":
            wait_for(
                "the crowd's allowance to run out", partial(_has_refused, scene, _refusals(scene)), 20, 0.1
            )
    if manner != "slow" and not statuses.get("429"):
        fault.problems.append(f"the excess got no 429, but {statuses}")
    return fault


def _refusals(scene: Scene) -> float:
    connection = http.client.HTTPConnection("127.0.0.1", scene.daemon.port, timeout=10)
    connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {scene.daemon.token}"})
    lines = connection.getresponse().read().decode().splitlines()
    connection.close()
    return sum(float(line.split()[-1]) for line in lines if '_total{status="429"}' in line)


def _has_refused(scene: Scene, before: float) -> bool:
    return _refusals(scene) > before


@dataclass(frozen=True)
class Kind:
    title: str
    inject: Inject
    weight: int = 20  # injections in a thousand, roughly


KINDS = {
    "estop": Kind("`/estop`", estop, 130),
    "control_killed": Kind("Control killed", _kill_control, 130),
    "control_frozen": Kind("Control frozen", _freeze_control, 130),
    "control_mid_packet": Kind("Control killed in the middle of a packet", _kill_mid_packet, 30),
    "gateway_killed": Kind("Gateway killed", _kill_gateway),
    "gateway_frozen": Kind("Gateway frozen", partial(_freeze, "gateway", GATEWAY_S)),
    "guardian_killed": Kind("Guardian killed", _kill_guardian, 15),
    "guardian_frozen": Kind("Guardian frozen", partial(_freeze, "guardian", WATCHDOG_S + AT_ONCE_S)),
    "all_killed": Kind("All three killed, then restarted", _kill_all, 15),
    "terminated": Kind("SIGTERM", _terminate, 10),
    "silent_caller": Kind("A streaming caller goes silent", _silent_caller),
    "corrupt_reply": Kind("One corrupt reply", partial(_noise, "corrupt_reply")),
    "corrupt_share": Kind("1% of replies corrupt", partial(_noise, "corrupt_share", share=0.01)),
    "stray_bytes": Kind("Stray bytes", _stray_bytes),
    "echo": Kind("An echoing adapter", partial(_noise, "echo")),
    "mute_joint": Kind("One joint mute", partial(_mute, False), 25),
    "mute_wheel": Kind("One wheel mute (*)", partial(_mute, True)),
    "loose_cable": Kind("Loose cable, on the bus without wheels", partial(_loose_cable, False)),
    "loose_wheel_cable": Kind("Loose cable, before a wheel (*)", partial(_loose_cable, True)),
    "unplugged": Kind("Adapter without wheels unplugged, replugged", partial(_unplug, False)),
    "wheels_unplugged": Kind("The wheels' adapter unplugged, replugged (*)", partial(_unplug, True)),
    "fault_bit": Kind("A servo answers with a fault bit", _fault_bit, 30),
    "restart": Kind("A servo restarts", _restart, 35),
    "supply": Kind("Supply too high or too low", _supply),
    "hot_gripper": Kind("Gripper blocked, and heating", _hot_gripper, 10),
    "position_glitch": Kind("One false position", partial(_false_position, True)),
    "position_false": Kind("A position stays false", partial(_false_position, False), 25),
    "register": Kind("Another program changes a register", _register_changed, 30),
    "clock_jump": Kind("`/estop` after the wall clock jumps an hour", _clock_jump),
    "disk_full": Kind("`/estop` with the disk full", _disk_full, 15),
    "many_clients": Kind("`/estop` among 500 clients", partial(_crowd, "many"), 10),
    "slow_readers": Kind("`/estop` among slow readers", partial(_crowd, "slow"), 10),
    "flood": Kind("`/estop` in a request flood", partial(_crowd, "flood"), 10),
    "throng": Kind("`/estop` among 2,000 clients", partial(_crowd, "throng"), 5),
    "starved": Kind("`/estop` among 500 or 2,000 clients, on 1/8 core", slowness.starved, 10),
    "heavy_request": Kind("`/estop` after the heaviest requests, on 1/16 core", slowness.heavy_request, 5),
    "late_frame": Kind("One drive frame, with `fsync` at 1.5 s", slowness.late_frame, 5),
    "slow_teleoperation": Kind(
        "Streaming on a budget, with `fsync` at 0.2 s", slowness.slow_teleoperation, 5
    ),
}
