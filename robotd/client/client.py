"""The client: one method for each route and skill."""

import base64
import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from robotd.client import stopping
from robotd.client.actions import ActionStream
from robotd.client.errors import NoReading, Unreachable
from robotd.client.job import Job
from robotd.client.lease import Lease
from robotd.client.line import Line
from robotd.client.results import ArmPose, BasePose, Health, Issued, Joints, Json, Result, State
from robotd.client.transport import Transport
from robotd.client.viewer import Viewer
from robotd.common.network import Network

DEFAULT_URL = "http://127.0.0.1:8900"

Point = tuple[float, float, float]


class Client:
    """Safe to share between threads: `estop()` works while another thread waits on a move.

    Units are metres, seconds and newtons; joints are in degrees, and the base's heading in radians.
    A skill may take `skill_timeout_s`, and anything else `timeout_s`. A move whose wait is cut short,
    by that or by Ctrl-C, is cancelled. `fingerprint` pins the robot's TLS certificate, and `key` is the
    PEM private key that the token is bound to. `network="http"` lets a token go to an http:// address off
    loopback. Raises ValueError for any of these that cannot be used.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        token: str | None = None,
        *,
        fingerprint: str | None = None,
        key: bytes | None = None,
        network: Network = "tls",
        timeout_s: float = 15.0,
        skill_timeout_s: float = 600.0,
    ) -> None:
        self._transport = Transport(url, token, fingerprint, key, network)
        self._leases: list[Lease] = []
        self._timeout_s = timeout_s
        self._skill_timeout_s = skill_timeout_s

    @property
    def url(self) -> str:
        return self._transport.url

    def close(self) -> None:
        for lease in self._leases:
            lease.release()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        """Any JSON route, and its reply as it came."""
        return self._transport.request(method, path, body, self._timeout_s)

    def call(self, skill: str, /, **arguments: Any) -> Json:
        """Any skill, and its reply as it came. Arguments that are None are left out."""
        given = {name: value for name, value in arguments.items() if value is not None}
        return self.send(skill, given)

    def send(self, skill: str, arguments: Json, line: Line | None = None) -> Json:
        """As `call`, with the arguments exactly as given. Another thread may hang `line` up."""
        path = f"/skill/{_segment(skill)}"
        return self._transport.request("POST", path, arguments, self._skill_timeout_s, line=line)

    def health(self) -> Health:
        return Health.from_json(self.request("GET", "/health"))

    def estop(self) -> State:
        """Stop the robot until the operator resets it. Raises Unreachable or StopIncomplete."""
        stopping.estop(self._transport, self._timeout_s)
        return "stopped"

    def reset(self) -> State:
        return _state(self.request("POST", "/reset"))

    def enable(self) -> State:
        return _state(self.request("POST", "/enable"))

    def disable(self, release: bool = False) -> State:
        """The arms keep holding unless `release` is true. Raises StopIncomplete, as `estop` does."""
        reply = self.request("POST", "/disable", {"release": release})
        stopping.require_rest(reply)
        return _state(reply)

    def set_pose(self, x: float, y: float, heading: float) -> Json:
        return _having(self.request("POST", "/pose", {"x": x, "y": y, "heading": heading}), "known")

    def state(self) -> Json:
        return _having(self.request("GET", "/state"), "processes")

    def skills(self) -> list[Json]:
        return self._list("GET", "/skills", "skills")

    def job(self, started: Result | str) -> Job:
        """The job that a call with `wait=False` began. Raises NotReached if it was refused."""
        job_id = started if isinstance(started, str) else started.check().job
        if job_id is None:
            raise ValueError("This result has no job. Make the call with wait=False.")
        return Job(self.request, job_id)

    def dry_run(self, skill: str, /, **arguments: Any) -> Result:
        """What an action would get: its verdict, clamps and `expected_s`. Nothing moves or is spent."""
        return self._act(skill, **arguments, dry_run=True)

    def lease(self, *limbs: str, ttl_s: float = 5.0) -> Lease:
        """Keep others from these limbs. If this program dies, they are free after `ttl_s`."""
        lease = Lease(self.request, limbs, ttl_s)
        self._leases = [*(other for other in self._leases if other.held), lease]
        return lease

    def leases(self) -> list[Json]:
        return self._list("GET", "/leases", "leases")

    def issue_token(
        self, subject: str, grant: Json | str, ttl_s: float, *, rank: str = "agent", holder: str | None = None
    ) -> Issued:
        """`grant` is a capsule or a ready grant's name, and `holder` the thumbprint of a key to bind."""
        body = {"subject": subject, "grant": grant, "ttl_s": ttl_s, "rank": rank, "holder": holder}
        return Issued.from_json(self.request("POST", "/tokens", body))

    def tokens(self) -> list[Json]:
        return self._list("GET", "/tokens", "tokens")

    def token(self, id: str) -> Json:
        return _having(self.request("GET", f"/tokens/{_segment(id)}"), "spent")

    def revoke_token(self, id: str) -> list[str]:
        """The ids that ended: this one, and those handed on from it."""
        return self._list("DELETE", f"/tokens/{_segment(id)}", "revoked")

    def revoke_all_tokens(self) -> list[str]:
        return self._list("DELETE", "/tokens", "revoked")

    def rotate_operator(self) -> str:
        """The operator's new token, which this client goes on with."""
        token = self._transport.token = str(_field(self.request("POST", "/operator/rotate"), "token"))
        return token

    def approvals(self) -> list[Json]:
        return self._list("GET", "/approvals", "approvals")

    def approve(self, id: str) -> Json:
        return _having(self.request("POST", f"/approvals/{_segment(id)}", {"approve": True}), "skill")

    def refuse(self, id: str) -> Json:
        return _having(self.request("POST", f"/approvals/{_segment(id)}", {"approve": False}), "skill")

    def recipes(self) -> list[Json]:
        return self._list("GET", "/recipes", "recipes")

    def recipe(self, name: str) -> Json:
        return _having(self.request("GET", f"/recipes/{_segment(name)}"), "digest")

    def try_recipe(self, text: str, arguments: Json | None = None) -> Json:
        """A dry run of a recipe that need not be installed."""
        body = {"text": text, "arguments": arguments or {}}
        return self._transport.request("POST", "/recipes/dry_run", body, self._skill_timeout_s)

    def install_recipe(self, text: str, *, replaces: str | None = None) -> Json:
        """Waits for the operator's yes. `replaces` is the digest of the installed one of that name."""
        body = {"text": text, "replaces": replaces}
        return _having(self._transport.request("POST", "/recipes", body, self._skill_timeout_s), "digest")

    def remove_recipe(self, name: str) -> Json:
        return _having(self.request("DELETE", f"/recipes/{_segment(name)}"), "digest")

    def lookups(self) -> list[Json]:
        return self._list("GET", "/lookups", "lookups")

    def install_lookup(self, text: str, *, replaces: str | None = None) -> Json:
        """As `install_recipe`."""
        body = {"text": text, "replaces": replaces}
        return _having(self._transport.request("POST", "/lookups", body, self._skill_timeout_s), "digest")

    def remove_lookup(self, name: str) -> Json:
        return _having(self.request("DELETE", f"/lookups/{_segment(name)}"), "digest")

    def read_joints(self, arm: str = "left") -> Joints:
        return Joints.from_json(self._read("read_joints", arm=arm))

    def read_arm_pose(self, arm: str = "left") -> ArmPose:
        return ArmPose.from_json(self._read("read_arm_pose", arm=arm))

    def read_base(self) -> BasePose:
        """Raises NoReading, with the code `pose.unknown`, while the robot does not know where it is."""
        return BasePose.from_json(self._read("read_base"))

    def read_grant(self) -> Json:
        return self._read("read_grant")

    def observe(self) -> Json:
        return self._read("observe")

    def read_camera(self, name: str = "head") -> bytes:
        """The newest picture, as a JPEG."""
        return base64.b64decode(_field(self._read("read_camera", name=name), "jpeg_b64"))

    def view(self, name: str = "head") -> Viewer:
        """A camera's stream, for one who needs its newest picture many times a second. Close it."""
        self.read_camera(name)  # whatever is in the way is told better here
        return Viewer(name, self._transport.follow(f"/cameras/{_segment(name)}", self._timeout_s))

    def capture_image(self, name: str = "head") -> Json:
        return _having(self._read("capture_image", name=name), "jpeg_b64")

    def scan_qr(self, *, camera: str = "head", timeout_s: float | None = None) -> str:
        """The code's text, or "" if none came into sight."""
        return str(_field(self._look("scan_qr", camera=camera, timeout_s=timeout_s), "payload"))

    def detect_object(self, name: str, *, camera: str = "head") -> Json:
        return _having(self._look("detect_object", name=name, camera=camera), "found")

    def list_visible_items(self, *, camera: str = "head") -> list[str]:
        return list(_field(self._look("list_visible_items", camera=camera), "items"))

    def judge_image(self, question: str, *, camera: str = "head") -> Json:
        """A model's answer, yes or no, as `success`, with its `confidence` and `reason`."""
        return _having(self._look("judge_image", question=question, camera=camera), "success")

    def speak(self, text: str, *, wait: bool = True) -> Result:
        return self._act("speak", text=text, wait=wait)

    def listen(self, seconds: float | None = None) -> str:
        """What somebody says before they pause, or "" after silence. `seconds` is the most to record."""
        return str(_field(self._look("listen", seconds=seconds), "transcript"))

    def move_arm(
        self,
        x: float,
        y: float,
        z: float,
        *,
        arm: str = "left",
        pitch: float | None = None,
        roll: float | None = None,
        speed: float | None = None,
        force: float | None = None,
        wait: bool = True,
    ) -> Result:
        how = {"pitch": pitch, "roll": roll, "speed": speed, "force": force}
        return self._act("move_arm", arm=arm, x=x, y=y, z=z, **how, wait=wait)

    def move_arm_joints(
        self, joints: Mapping[str, float], *, arm: str = "left", speed: float | None = None, wait: bool = True
    ) -> Result:
        return self._act("move_arm_joints", arm=arm, joints=dict(joints), speed=speed, wait=wait)

    def move_head(self, pan: float, tilt: float, *, speed: float | None = None, wait: bool = True) -> Result:
        return self._act("move_head", pan=pan, tilt=tilt, speed=speed, wait=wait)

    def grasp_arm(self, force: float | None = None, *, arm: str = "left", wait: bool = True) -> Result:
        return self._act("grasp_arm", arm=arm, force=force, wait=wait)

    def release_arm(self, *, arm: str = "left", wait: bool = True) -> Result:
        return self._act("release_arm", arm=arm, wait=wait)

    def set_gripper(self, position: float, *, arm: str = "left", wait: bool = True) -> Result:
        return self._act("set_gripper", arm=arm, position=position, wait=wait)

    def move_base(
        self,
        x: float,
        y: float,
        heading: float | None = None,
        *,
        speed: float | None = None,
        reverse: bool = False,
        wait: bool = True,
    ) -> Result:
        return self._act("move_base", x=x, y=y, heading=heading, speed=speed, reverse=reverse, wait=wait)

    def go_to(
        self,
        place: str | None = None,
        *,
        x: float | None = None,
        y: float | None = None,
        heading: float | None = None,
        speed: float | None = None,
        wait: bool = True,
    ) -> Result:
        return self._act("go_to", place=place, x=x, y=y, heading=heading, speed=speed, wait=wait)

    def pick(
        self,
        name: str,
        *,
        surface: str | None = None,
        arm: str | None = None,
        force: float | None = None,
        speed: float | None = None,
        wait: bool = True,
    ) -> Result:
        return self._act("pick", name=name, surface=surface, arm=arm, force=force, speed=speed, wait=wait)

    def place(
        self,
        surface: str,
        x: float | None = None,
        y: float | None = None,
        *,
        arm: str | None = None,
        speed: float | None = None,
        wait: bool = True,
    ) -> Result:
        return self._act("place", surface=surface, x=x, y=y, arm=arm, speed=speed, wait=wait)

    def read_room(self) -> Json:
        return _having(self._read("read_room"), "surfaces")

    def locate_object(
        self, name: str, *, surface: str | None = None, near: Json | None = None, two_views: bool = False
    ) -> Json:
        """Its `outcome` is `found` or `not_found`. Raises NoReading where it could not look."""
        return self._look("locate_object", name=name, surface=surface, near=near, two_views=two_views)

    def detect_grasps(self, name: str, *, surface: str | None = None, arm: str | None = None) -> Json:
        """As `locate_object`."""
        return self._look("detect_grasps", name=name, surface=surface, arm=arm)

    def transform_to_arm(self, x: float, y: float, z: float, *, arm: str | None = None) -> Json:
        return self._look("transform_to_arm", x=x, y=y, z=z, arm=arm)

    def set_base_velocity(
        self, vx: float = 0.0, vy: float = 0.0, omega: float = 0.0, *, duration_s: float | None = None
    ) -> Result:
        """Lasts 250 ms. Call it again before then to keep driving."""
        return self._act("set_base_velocity", vx=vx, vy=vy, omega=omega, duration_s=duration_s)

    def apply_action(self, action: Mapping[str, float], *, ttl_s: float | None = None) -> Result:
        """One action, by LeRobot's keys. For a series of them, `stream` costs less."""
        return self._act("apply_action", action=dict(action), ttl_s=ttl_s)

    def stream(self) -> ActionStream:
        """Raises StreamEnded unless the robot is enabled."""
        return ActionStream(self._transport.upgrade("/actions", self._timeout_s))

    def teach_start(self, name: str, *, arm: str = "left", **options: Any) -> Result:
        """Somebody must hold the arm: it goes limp after 3 s."""
        return self._act("teach_start", name=name, arm=arm, **options)

    def teach_stop(self, *, keep_still: bool = False) -> Json:
        return self.call("teach_stop", keep_still=keep_still)

    def teach_status(self) -> Json:
        return self.call("teach_status")

    def teach_list(self) -> list[Json]:
        return list(self._read("teach_list")["recordings"])

    def teach_delete(self, name: str) -> Json:
        return self.call("teach_delete", name=name)

    def teach_replay(
        self, name: str, *, arm: str | None = None, speed: float = 1, wait: bool = True
    ) -> Result:
        return self._act("teach_replay", name=name, arm=arm, speed=speed, wait=wait)

    def record_episode(
        self,
        dataset: str,
        task: str,
        seconds: float | None = None,
        *,
        fps: int | None = None,
        parts: Sequence[str] | None = None,
        cameras: Sequence[str] | None = None,
        wait: bool = True,
    ) -> Result:
        """Cancelling its job ends the episode early, and keeps it."""
        chosen = {"seconds": seconds, "fps": fps, "parts": parts, "cameras": cameras}
        return self._act("record_episode", dataset=dataset, task=task, wait=wait, **chosen)

    def recording(self) -> Json:
        """The `phase` of the episode under way, or how the `last` one ended."""
        return _having(self.request("GET", "/recording"), "phase")

    def keep_episode(self) -> None:
        """End the episode under way. Its call or job tells when it is saved."""
        self.request("POST", "/recording/keep", {})

    def discard_episode(self) -> None:
        self.request("POST", "/recording/discard", {})

    def datasets(self) -> list[Json]:
        return self._list("GET", "/datasets", "datasets")

    def dataset(self, name: str) -> Json:
        """Its `fps` and its `episodes`."""
        reply = self._transport.request("GET", f"/datasets/{_segment(name)}", None, self._skill_timeout_s)
        return _having(reply, "episodes")

    def delete_episode(self, dataset: str, episode: int, trail_last: str | None = None) -> Json:
        """The later ones are numbered anew. With `trail_last`, only the episode that has it is deleted."""
        path, body = (
            f"/datasets/{_segment(dataset)}/delete_episode",
            {"episode": episode, "trail_last": trail_last},
        )
        return _having(self._transport.request("POST", path, body, self._skill_timeout_s), "deleted")

    def download_dataset(self, name: str, to: str | os.PathLike[str]) -> Path:
        """Into a new folder, which appears only once it is whole. Raises OSError if it cannot be made."""
        from robotd.client import archive  # late, since few callers need tarfile

        target = Path(to).absolute()
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
        self.datasets()  # gives a bound token its nonce
        archive.unpack(
            self._transport.follow(f"/datasets/{_segment(name)}/archive", self._skill_timeout_s), target
        )
        return target

    def run_policy(
        self,
        name: str,
        *,
        goal: Point | None = None,
        task: str | None = None,
        seconds: float | None = None,
        fast: bool = False,
        wait: bool = True,
    ) -> Result:
        return self._act(
            "run_policy", name=name, goal=_named(goal), task=task, seconds=seconds, fast=fast, wait=wait
        )

    def policy_status(self) -> Json:
        return self._look("policy_status")

    def policy_action(
        self,
        name: str,
        *,
        goal: Point | None = None,
        task: str | None = None,
        applied: Mapping[str, float] | None = None,
        reset: bool = False,
    ) -> dict[str, float]:
        """What the policy would do next, as `apply_action` takes it. Raises NoReading."""
        given = {"goal": _named(goal), "task": task, "applied": dict(applied or {}), "reset": reset}
        return dict(self._look("policy_action", name=name, **given)["action"])

    def show_text(self, text: str) -> Result:
        return self._act("show_text", text=text)

    def show_image(self, source: str | bytes) -> Result:
        """`source` is a file of the robot's media folder, a web address, or the picture itself."""
        return self._act("show_image", source=_source(source))

    def show_video(self, source: str | bytes) -> Result:
        return self._act("show_video", source=_source(source))

    def show_url(self, url: str) -> Result:
        return self._act("show_url", url=url)

    def show_report(self, source: str | bytes, items: Sequence[str] = (), caption: str = "") -> Result:
        return self._act("show_report", source=_source(source), items=items, caption=caption)

    def show_prompt(self, question: str, options: Sequence[str]) -> Result:
        return self._act("show_prompt", question=question, options=options)

    def render_qr(self, payload: str) -> Result:
        return self._act("render_qr", payload=payload)

    def clear_display(self) -> Result:
        return self._act("clear_display")

    def read_touch(self, timeout_s: float | None = None) -> str:
        """The option that was tapped on your prompt, or "" if none was within `timeout_s`."""
        return str(_field(self._look("read_touch", timeout_s=timeout_s), "option"))

    def stop_motion(self) -> Result:
        """End this caller's own motions. The robot stays enabled."""
        return Result.from_json(
            self._transport.request("POST", "/skill/stop_motion", None, self._timeout_s, fresh=True)
        )

    def _list(self, method: str, path: str, name: str) -> list[Any]:
        return list(_field(self.request(method, path), name))

    def _act(self, skill: str, /, **arguments: Any) -> Result:
        return Result.from_json(self.call(skill, **arguments))

    def _look(self, skill: str, /, **arguments: Any) -> Json:
        """A reading that may wait for a model, and so has an action's time."""
        return _reading(self.call(skill, **arguments))

    def _read(self, skill: str, **arguments: Any) -> Json:
        return _reading(self.request("POST", f"/skill/{skill}", arguments))


def _reading(reply: Json) -> Json:
    if "error" in reply:
        raise NoReading(str(reply.get("code")), str(reply["error"]))
    return reply


def _segment(text: str) -> str:
    return quote(text, safe="", errors="replace")


def _source(source: str | bytes) -> str:
    return source if isinstance(source, str) else f"data:;base64,{base64.b64encode(source).decode()}"


def _named(point: Point | None) -> dict[str, float] | None:
    return dict(zip("xyz", point, strict=True)) if point else None


def _having(reply: Json, name: str) -> Json:
    if name not in reply:
        raise Unreachable("client.reply", f"The reply has no `{name}`, so it is not robotd's. Check the URL.")
    return reply


def _field(reply: Json, name: str) -> Any:
    return _having(reply, name)[name]


def _state(reply: Json) -> State:
    state: State = _field(reply, "state")
    return state
