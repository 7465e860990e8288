"""`python -m sim`: serve a simulated robot on pseudo-terminals, in real time."""

import argparse
import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from sim.errors import SimError
from sim.found import Found
from sim.layouts import LAYOUTS
from sim.plant import Box
from sim.realtime.server import Server
from sim.rig import Rig, Variation
from sim.scene import Scene
from sim.servo.motor import MOTORS


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m sim", description="Serve a simulated robot in real time."
    )
    add = parser.add_argument
    add("--dir", type=Path, required=True, help="where the ports, calibration.json and control.sock appear")
    add("--robot", choices=LAYOUTS, default="xlerobot")
    add("--no-physics", action="store_true", help="bare motors instead of the MuJoCo room")
    add("--view", action="store_true", help="open MuJoCo's viewer, if there is a screen")
    add("--seed", type=int, default=0, help="decides the noise, the servos' batches and the random faults")
    add("--variant", choices=MOTORS, default="12V")
    add("--variants", type=json.loads, default={}, metavar='\'{"MOTOR": "STS3250"}\'')
    add("--acceleration-cap", type=int, metavar="N", help="register 85 of every servo")
    for scale in ("mass", "friction", "heating"):
        add(f"--{scale}", type=float, default=1.0, metavar="SCALE")
    add("--goal-leaves-torque-off", action="store_true", help="a goal write does not turn torque on")
    add("--torque-on-jumps", action="store_true", help="torque-on drives to the old goal register")
    add("--no-write-race", action="store_true", help="a quick second write cancels nothing")
    add("--floor-friction", type=float, default=1.0)
    add("--start-pose", type=json.loads, default=[1.0, 1.0, 0.0], metavar="'[X, Y, HEADING]'")
    add("--start-joints", type=json.loads, default={}, metavar="'{\"MOTOR\": DEGREES}'")
    add("--box", type=json.loads, action="append", default=[], metavar="JSON", help="{name, box_m, solid}")
    add("--scene", type=json.loads, metavar="JSON", help="the fields of sim.scene.Scene")
    add("--found", type=json.loads, metavar="JSON", help="the fields of sim.found.Found")
    add("--reply-per-servo", action="store_true", help="deliver each reply of a sync-read in its own slot")
    add("--no-realtime", action="store_true", help="do not ask for SCHED_FIFO")
    add("--parent", type=int, default=os.getppid(), help=argparse.SUPPRESS)
    return parser


def _box(fields: Any) -> Box:
    try:
        return Box(**fields)
    except TypeError:
        raise SimError(f"--box is {fields!r}; give an object with name, box_m and optionally solid") from None


def _rig(args: argparse.Namespace) -> Rig:
    if not isinstance(args.start_joints, dict):
        raise SimError("--start-joints must be a JSON object of motor names and degrees")
    variation = Variation(
        args.mass,
        args.friction,
        args.heating,
        args.variant,
        goal_turns_torque_on=not args.goal_leaves_torque_off,
        torque_on_jumps=args.torque_on_jumps,
        write_race=not args.no_write_race,
        variants=args.variants,
        acceleration_cap=args.acceleration_cap,
    )
    boxes = [_box(fields) for fields in args.box]
    physics = not args.no_physics
    return Rig(
        args.robot,
        physics,
        args.seed,
        variation,
        args.start_pose,
        args.start_joints,
        boxes,
        args.floor_friction,
        None if args.scene is None else Scene.from_json(args.scene),
        None if args.found is None else Found.from_json(args.found),
    )


def _open_viewer(args: argparse.Namespace, cleanup: contextlib.ExitStack) -> None:
    if args.no_physics:
        print("sim: there is nothing to view without physics; carrying on", file=sys.stderr)
    elif not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        print("sim: there is no screen (DISPLAY is unset); carrying on without the viewer", file=sys.stderr)
    else:
        viewer = subprocess.Popen([sys.executable, "-P", "-m", "sim.viewer", str(args.dir)])
        cleanup.callback(viewer.wait)
        cleanup.callback(viewer.kill)


def _serve(args: argparse.Namespace, cleanup: contextlib.ExitStack) -> None:
    rig = _rig(args)
    args.dir.mkdir(parents=True, exist_ok=True)
    lock = os.open(args.dir, os.O_RDONLY)
    cleanup.callback(os.close, lock)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SimError(f"another simulator is using {args.dir}; stop it, or choose another folder") from None
    for bus in rig.buses:
        if (args.dir / bus).exists() and not (args.dir / bus).is_symlink():
            raise SimError(f"{args.dir / bus} is in the way of a port; move it, or choose another folder")
    server = Server(rig, args.dir, args.reply_per_servo, not args.no_realtime)
    cleanup.callback(server.close)
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda *_: setattr(server, "running", False))
    if args.view:
        _open_viewer(args, cleanup)
    print(f"ready: {' '.join(str(args.dir / bus) for bus in rig.buses)}", flush=True)
    server.run(args.parent)


def main() -> int:
    args = _parser().parse_args()
    # numpy's idle worker threads would only compete with the daemon under test.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        with contextlib.ExitStack() as cleanup:
            _serve(args, cleanup)
    except (SimError, OSError) as error:
        print(f"sim: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
