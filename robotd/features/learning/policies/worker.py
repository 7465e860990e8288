"""The process that holds one model. It gives up what it can first, and is given its token last."""

import os
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

from robotd.client import Client, RobotError
from robotd.client.readings import readings
from robotd.client.units import Units
from robotd.common import confinement
from robotd.common.errors import Refusal
from robotd.common.worker import ParentPipe, Ready, serve
from robotd.features.learning.policies.chunks import Chunk, ChunkQueue
from robotd.features.learning.policies.inference import Inference
from robotd.features.learning.policies.manifest import Manifest
from robotd.features.learning.policies.messages import Connect, Load, Paused, Propose, Proposed, Run, Stepped
from robotd.features.learning.policies.player import Player
from robotd.features.learning.policies.steps import Values

_GPUS = ("nvidia*", "dri", "kfd")
# A frame waits for the interpreter several times, and by default the model's thread keeps it for 5 ms.
_THREAD_TURN_S = 0.0005


def _work(parent: ParentPipe) -> None:
    confinement.step_back()
    confinement.keep_offline()
    load: Load = parent.receive(Load)
    _confine(load)
    # After the confinement, which does not bind threads that were there before it.
    from robotd.features.learning.policies.models import load_model

    manifest = load.manifest
    model = load_model(Path(load.folder), manifest, load.device)
    parent.send(Ready())
    call: Connect = parent.receive(Connect)
    try:
        robot = Client(load.url, call.token, fingerprint=load.fingerprint, network=load.network)
        with robot, ExitStack() as stack:
            units = Units(robot.request("GET", "/keys"), manifest.units == "degrees")
            viewers = {name: stack.enter_context(robot.view(name)) for name in set(manifest.cameras.values())}
            cameras = {key: viewers[name].newest for key, name in manifest.cameras.items()}
            inference = Inference(
                manifest, model, call, lambda: units.from_robot(readings(robot.observe())), cameras
            )
            queue = ChunkQueue(manifest, overlap=False)
            while isinstance(order := parent.receive(Propose | Run), Propose):
                action = _propose(inference, queue, units.from_robot(order.applied))
                parent.send(Proposed(units.to_robot(action)))
            _run(parent, robot, manifest, inference, units)
    except RobotError as error:
        raise Refusal(error.code, error.detail) from None


def _propose(inference: Inference, queue: ChunkQueue, applied: Values) -> Values:
    """For a caller who takes one step at a time, and so has no use for a chunk that comes early."""
    inference.look(lambda: (queue.step, applied))
    if not queue.left:
        queue.add(inference.chunk())
    action = queue.action(applied)
    queue.advance()
    return action


def _run(parent: ParentPipe, robot: Client, manifest: Manifest, inference: Inference, units: Units) -> None:
    """Until it is killed."""
    sys.setswitchinterval(_THREAD_TURN_S)
    thinking = ThreadPoolExecutor(1)

    def ask(player: Player) -> Future[Chunk]:
        return thinking.submit(inference.fresh_chunk, lambda: (player.queue.step, player.applied))

    def send(action: Values, pausing: bool) -> Values:
        answer = stream.send(units.to_robot(action))
        parent.send(Paused() if pausing else Stepped(answer.limits, not answer))
        return units.from_robot(answer.applied)

    with robot.stream() as stream:
        player = Player(manifest, ask, send)
        while True:
            player.play_step()


def _confine(load: Load) -> None:
    os.environ["TMPDIR"] = tempfile.tempdir = load.scratch
    if load.confinement == "off":
        return
    url = urlsplit(load.url)
    gpus = [path.name for pattern in _GPUS for path in Path("/dev").glob(pattern) if load.device != "cpu"]
    port = url.port or (443 if url.scheme == "https" else 80)
    private, readable = map(Path, load.secrets), [Path(load.folder)]
    if confinement.confine(private, readable, Path(load.scratch), False, devices=gpus, port=port):
        return
    fact = (
        "Neither Landlock nor user namespaces can be used here, so a policy could open the serial ports "
        "and read the operator's token."
    )
    if load.confinement == "required":
        step = "Turn either on, or accept that with `learning.allow_unconfined` or --unconfined."
        raise Refusal("policy.unconfined", f"{fact} {step}")
    print(fact, file=sys.stderr)


if __name__ == "__main__":
    serve("policy", "learn", _work)
