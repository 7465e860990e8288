"""The robot as the assistant meets it: its skills, its room, and answers that are never exceptions."""

from contextlib import suppress

from msgspec import Struct

from robotd.apps.assistant.plans import Place, Setback, Step
from robotd.client import Client, Rejected, RobotError, advice
from robotd.client.results import Json

# The robot met something that it did not expect, which may be a person.
CONTACTS = ("arm.contact", "arm.stalled", "head.stalled", "gripper.blocked", "base.blocked")
LETTING_GO = ("place", "release_arm", "set_gripper", "grasp_arm")
# Codes that no other plan would get around, and that a person must deal with.
_FINAL = (
    *("state.", "token.", "proof.", "budget.", "approval.", "lease.", "rate.", "trail.", "authority."),
    *("daemon.", "limb.busy", "pose.unknown", "task.unsure", "base.slipping", "camera.unavailable"),
    *("vision.unconfigured", "vision.unavailable"),
)


class Snapshot(Struct, frozen=True, omit_defaults=True):
    """What could be read of the robot at one moment. What the grant hides is None, or left out."""

    grips: dict[str, str]
    pose: Place | None = None
    head: tuple[float, float] | None = None

    @property
    def holding(self) -> list[str]:
        return [arm for arm, grip in self.grips.items() if grip == "held"]


class Robot:
    """Raises RobotError only if the daemon cannot be reached, or does not know the caller at first."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.skills: dict[str, Json] = {skill["name"]: skill for skill in client.skills()}
        room = self.read("read_room")
        self.places: dict[str, Place] = {name: tuple(it) for name, it in room.get("places", {}).items()}
        self.surfaces: list[str] = list(room.get("surfaces", ()))
        self.knows_room = "surfaces" in room

    def own_name(self, skill: str) -> str:
        return next((name for name, it in self.skills.items() if skill in it["aliases"]), skill)

    def moves(self, skill: str) -> bool:
        return skill not in self.skills or self.skills[skill]["effect"] == "actuate"

    def senses(self, skill: str) -> bool:
        return skill in self.skills and self.skills[skill]["effect"] == "sense"

    def call(self, skill: str, arguments: Json) -> Json:
        try:
            reply = self.client.call(skill, **arguments)
        except Rejected as rejected:
            return denied(rejected.code, rejected.detail)
        return {name: value for name, value in reply.items() if name != "jpeg_b64"}

    def may_read(self, skill: str) -> bool:
        """The assistant's own looks must not bury the operator in requests for approval."""
        return self.senses(skill) and not self.skills[skill]["needs_approval"]

    def read(self, skill: str, **arguments: object) -> Json:
        """Empty if it is not granted. It cannot be made to move anything."""
        return self.call(skill, arguments) if self.may_read(skill) else {}

    def body(self) -> Snapshot:
        seen = self.read("observe")
        if "arms" not in seen:
            arms = {arm: self.read("read_arm_pose", arm=arm) for arm in ("left", "right")}
            seen = {"arms": arms, "base": self.read("read_base")}
        base, head = seen.get("base") or {}, seen.get("head") or {}
        return Snapshot(
            {arm: it["grip"] for arm, it in seen["arms"].items() if "grip" in it},
            (base["x"], base["y"], base["heading"]) if "x" in base else None,
            (head["pan"], head["tilt"]) if "pan" in head else None,
        )

    def worked(self, skill: str, reply: Json) -> bool:
        """An action has worked only once it is measured to have: `accepted` means no more than sent."""
        if self.senses(skill) or (not self.moves(skill) and "outcome" not in reply):
            return "error" not in reply and reply.get("outcome") != "denied"
        return reply.get("outcome") == "reached" and reply.get("grip") not in ("missed", "slipped")

    def setback(self, step: Step, reply: Json) -> Setback:
        code = str(reply.get("code") or reply.get("grip") or reply.get("outcome"))
        allowed = advice.allowed(list(self.skills.values()), step.skill, code)
        return Setback(step, code, str(reply.get("detail", "")), allowed, reply.get("step"))

    def halt(self) -> None:
        with suppress(RobotError):
            self.client.stop_motion()


def denied(code: str, detail: str) -> Json:
    return {"outcome": "denied", "code": code, "detail": detail}


def is_final(reply: Json) -> bool:
    """Whoever stopped the robot or took it over did not ask for another try."""
    return reply.get("outcome") == "killed" or str(reply.get("code")).startswith(_FINAL)
