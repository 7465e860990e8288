"""What a policy's process and its supervisor say to each other."""

from typing import Annotated

from msgspec import Meta

from robotd.common.network import Network
from robotd.common.worker import Message
from robotd.features.learning.policies.manifest import Manifest

_Word = Annotated[str, Meta(pattern=r"^[\w.]{1,64}$(?!\n)")]


class Load(Message, frozen=True):
    """`confinement` is `required`, `wanted` or `off`. `secrets` are the files and folders to close."""

    folder: str
    manifest: Manifest
    url: str
    fingerprint: str | None
    secrets: tuple[str, ...]
    confinement: str
    device: str = "cpu"
    network: Network = "tls"
    scratch: str = ""


class Connect(Message, frozen=True):
    """`given` has the goal and the located object, by key."""

    token: str
    given: dict[str, float]
    task: str


class Run(Message, frozen=True):
    pass


class Propose(Message, frozen=True):
    applied: dict[str, float]


class Stepped(Message, frozen=True):
    """`limits` has the code of what held each limb back, and `dropped` is for an action that came late."""

    limits: Annotated[dict[_Word, _Word], Meta(max_length=32)]
    dropped: bool


class Paused(Message, frozen=True):
    """The chunk ran out before the next came, and the limbs hold."""


class Proposed(Message, frozen=True):
    action: dict[str, float]
