"""No request stalls the event loop: on a sixteenth of a core, every route leaves the robot enabled."""

import base64
import http.client
import json
import re
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

import cv2
import numpy as np
import pytest

from campaigns.harness.throttle import throttled
from robotd.gateway.catalog import built_in, built_in_routes
from sim.harness.daemon import running
from sim.harness.files import capsule

pytestmark = pytest.mark.realtime

RECIPE = (
    'version = 1\nname = "nod"\nsummary = "Nod."\n'
    + '[[steps]]\nskill = "move_head"\nargs = { pan = 0, tilt = 10 }\n' * 16
    + '[[checks]]\nskill = "observe"\nexpect = [{ field = "head.tilt", near = 10, within = 3 }]\n'
)
LOOKUP = (files("robotd.features.lookups") / "catalogue" / "convert_units.toml").read_text()
SPECKLE = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
JPEG = cv2.imencode(".jpg", cv2.resize(SPECKLE, (640, 480)))[1].tobytes()
PICTURE = "data:image/jpeg;base64," + base64.b64encode(JPEG).decode()
ZONES = [
    {"name": f"zone {n}", "frame": "floor", "box_m": [[3.5, 3.6], [n / 40, n / 40 + 0.02], [0, 1]]}
    for n in range(50)
]
# What makes a route or a skill do its real work. Any other is sent an empty body.
BODIES = {
    "/pose": {"x": 1, "y": 1, "heading": 0},
    "/tokens": {"subject": "agent", "grant": capsule(keep_out=ZONES), "ttl_s": 60},
    "/leases": {"limbs": ["head"]},
    "/leases/renew": {"limbs": ["head"]},
    "/recipes": {"text": RECIPE},
    "/recipes/dry_run": {"text": RECIPE},
    "/lookups": {"text": LOOKUP},
    "/chat": {"text": "hello"},
    "/sessions": {"code": "AAAA-AAAA"},
    "/skill/convert_units": {"value": 1, "source": "m", "target": "ft"},
    "/skill/nod": {"dry_run": True},
    "/skill/scan_qr": {"timeout_s": 0.1},
    "/skill/detect_object": {"name": "cup"},
    "/skill/locate_object": {"name": "cup"},
    "/skill/detect_grasps": {"name": "cup"},
    "/skill/pick": {"name": "cup", "dry_run": True},
    "/skill/go_to": {"x": 2, "y": 1.5, "dry_run": True},
    "/skill/move_arm": {"x": 0.25, "y": 0, "z": 0.2, "wait": False},
    "/skill/move_head": {"pan": 5, "tilt": 5, "wait": False},
    "/skill/move_base": {"x": 1.5, "y": 1, "dry_run": True},
    "/skill/grasp_arm": {"wait": False},
    "/skill/release_arm": {"wait": False},
    "/skill/set_gripper": {"position": 40, "wait": False},
    "/skill/apply_action": {"action": {"right_arm_ee.x": 0.25, "right_arm_ee.y": 0, "right_arm_ee.z": 0.2}},
    "/skill/transform_to_arm": {"x": 1.3, "y": 1, "z": 0.9},
    "/skill/teach_start": {"name": "wave", "dry_run": True},
    "/skill/teach_replay": {"name": "wave"},
    "/skill/run_policy": {"name": "reach"},
    "/skill/place": {"surface": "table", "dry_run": True},
    "/skill/record_episode": {"dataset": "nods", "task": "Nod.", "seconds": 1, "wait": False},
    "/skill/policy_action": {"name": "reach"},
    "/skill/show_report": {"source": PICTURE, "items": ["cup"]},
    "/skill/speak": {"text": "Hello."},
    "/skill/show_text": {"text": "Hello."},
    "/skill/show_image": {"source": PICTURE},
    "/skill/show_prompt": {"question": "Tea?", "options": ["Yes", "No"]},
    "/skill/render_qr": {"payload": "x" * 300},
}
PARAMETERS = {"/cameras/{name}": "head", "/web/{path}": "console/main.js", "/hold/{skill}": "move_head"}
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
SOCKETS = ("/stream", "/watch", "/actions", "/hold/move_head")
LAST = ("/disable", "/enable", "/operator/rotate", "/estop")  # in this order, since each changes the rest


def every_request():
    for route in sorted(built_in_routes(), key=lambda it: LAST.index(it.path) if it.path in LAST else -1):
        if route.path != "/skill/{name}":
            yield route.method, re.sub(r"{\w+}", PARAMETERS.get(route.path, "absent"), route.path)
        if route.path == "/recipes/reload":  # by now the lookup and the recipe are installed
            names = [*(skill.name for skill in built_in()), "nod", "convert_units"]
            yield from (("POST", f"/skill/{name}") for name in names)


def ask(daemon, method, path):
    """The status, once the reply or the first of a stream has come."""
    headers = {"Authorization": f"Bearer {daemon.token}"} | (UPGRADE if path in SOCKETS else {})
    with closing(http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=120)) as connection:
        connection.request(
            method, path, json.dumps(BODIES.get(path, {})) if method == "POST" else None, headers
        )
        reply = connection.getresponse()
        if reply.status == 101 and path != "/actions":
            reply.fp.read(1)
        else:
            reply.read(1)
        return reply.status


class Camera(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):
            self.wfile.write(
                b"HTTP/1.1 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=f\r\n\r\n"
            )
            while True:
                part = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(JPEG)
                self.wfile.write(part + JPEG + b"\r\n")
                time.sleep(0.2)


@pytest.fixture
def daemon(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Camera) as camera:
        threading.Thread(target=camera.serve_forever, daemon=True).start()
        extra = f'[cameras.head]\nsource = "http://127.0.0.1:{camera.server_port}/"\n'
        try:
            with running(tmp_path, {"physics": False}, extra=extra) as daemon:
                yield daemon
        finally:
            camera.shutdown()


def test_every_route_and_skill_on_a_sixteenth_of_a_core(daemon):
    statuses = {}
    with throttled(daemon.pids()["gateway"], 1 / 16):
        for method, path in every_request():
            statuses[method, path] = ask(daemon, method, path)
            assert "gateway.frozen" not in daemon.log(), f"{method} {path} stalled the gateway"
    assert "Traceback" not in daemon.log()
    assert [path for path in BODIES if statuses["POST", path] in (400, 404)] == []
    assert "Stopped (estop)" in daemon.log()
