"""The process that holds one model. It gives up what it can first, and is given its token last."""

import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from robotd.client import Client, RobotError
from robotd.client.readings import readings
from robotd.client.units import Units
from robotd.common import confinement
from robotd.common.errors import Refusal
from robotd.common.worker import ParentPipe, Ready, serve
from robotd.features.learning.policies import steps
from robotd.features.learning.policies.manifest import Manifest
from robotd.features.learning.policies.messages import Connect, Load, Propose, Proposed, Run, Stepped

if TYPE_CHECKING:
    from robotd.features.learning.policies.models import Model

_GPUS = ("nvidia*", "dri", "kfd")
# One lost reply leaves a limb unread until control's next report. A servo that stays mute stops the robot.
_RETRIES, _NEXT_READING_S = 3, 0.05


class _Stepper:
    def __init__(self, manifest: Manifest, model: "Model", robot: Client, call: Connect, stack: ExitStack):
        self._manifest, self._model, self._robot, self._call = manifest, model, robot, call
        self._units = Units(robot.request("GET", "/keys"), manifest.units == "degrees")
        viewers = {name: stack.enter_context(robot.view(name)) for name in set(manifest.cameras.values())}
        self._viewers = {key: viewers[name] for key, name in manifest.cameras.items()}
        self._count = 0

    def propose(self, applied: steps.Values) -> steps.Values:
        """Both are in the robot's own keys and units, whatever the model's are."""
        for _ in range(_RETRIES):
            try:
                return self._propose(applied)
            except Refusal as refusal:
                if refusal.code != "policy.observation":
                    raise
            time.sleep(_NEXT_READING_S)
        return self._propose(applied)

    def _propose(self, applied: steps.Values) -> steps.Values:
        manifest, units = self._manifest, self._units
        jpegs = {key: viewer.newest() for key, viewer in self._viewers.items()}
        now, applied = units.from_robot(readings(self._robot.observe())), units.from_robot(applied)
        state = steps.observation(manifest, now, self._call.given, applied, self._count / manifest.rate_hz)
        self._count += 1
        output = self._model.act(state, jpegs, self._call.task)
        return units.to_robot(steps.action(manifest, output, now, applied))


def _work(parent: ParentPipe) -> None:
    confinement.step_back()
    confinement.keep_offline()
    load: Load = parent.receive(Load)
    _confine(load)
    # After the confinement, which does not bind threads that were there before it.
    from robotd.features.learning.policies.models import load_model

    model = load_model(Path(load.folder), load.manifest, load.device)
    parent.send(Ready())
    call: Connect = parent.receive(Connect)
    try:
        robot = Client(load.url, call.token, fingerprint=load.fingerprint, network=load.network)
        with robot, ExitStack() as stack:
            stepper = _Stepper(load.manifest, model, robot, call, stack)
            while isinstance(order := parent.receive(Propose | Run), Propose):
                parent.send(Proposed(stepper.propose(order.applied)))
            _run(parent, robot, stepper, 1 / load.manifest.rate_hz)
    except RobotError as error:
        raise Refusal(error.code, error.detail) from None


def _run(parent: ParentPipe, robot: Client, stepper: _Stepper, period_s: float) -> None:
    """Until it is killed. A late step is not made up for with quick ones."""
    applied: steps.Values = {}
    with robot.stream() as stream:
        due_s = time.monotonic()
        while True:
            answer = stream.send(stepper.propose(applied))
            applied = applied | answer.applied
            parent.send(Stepped(bool(answer.limits)))
            due_s = max(due_s + period_s, now_s := time.monotonic())
            time.sleep(due_s - now_s)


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
