"""What a policy's process and its supervisor say to each other."""

from robotd.common.network import Network
from robotd.common.worker import Message
from robotd.features.learning.policies.manifest import Manifest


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
    """`limited` if robotd held that action back."""

    limited: bool


class Proposed(Message, frozen=True):
    action: dict[str, float]
