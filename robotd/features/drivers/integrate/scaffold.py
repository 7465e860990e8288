"""The driver that is written without a model. Of the SDK's text, only plain identifiers get into it."""

import json
from collections.abc import Sequence

from robotd.features.drivers.integrate.operations import Operation, Parameter, snake
from robotd.features.drivers.integrate.transports import Transport
from robotd.features.drivers.manifest import CODE, MANIFEST

MAX_ACTIONS = 4  # a choice: enough to show the pattern

_LOCAL = {"can", "bluetooth", "unknown"}  # an address that is neither a file in /dev nor on TCP
_DEVICES = {"serial", "lerobot", "i2c", "spi", "gpio", "usb"}
_TYPES = {"integer": "integer", "boolean": "boolean", "text": "string"}

_MANIFEST = """\
contract = 1
name = "{name}"
version = "0.1"
summary = "A scaffold, for a device whose transport is {transport}."
network = {network}

[config]
{setting} = {{ type = "{kind}", optional = true, description = "Where the device is." }}

# No SDK says what is safe. Each range allows only 0 until you widen it, from the device's manual.
[limits]
{limits}
[skills.read_{name}]
effect = "sense"
summary = "The state of {name}."
{skills}"""

_CODE = '''\
"""A robotd driver. Write `connect` for the real device, and keep the mock for `robotd driver test`."""

import threading
from typing import Any

from robotd.driver import Call, Driver, Outcome, Refused, Why, reached


class Mock:
    """Touches nothing, and is at once as it was told to be."""

    def __init__(self) -> None:
        self._state: dict[str, Any] = {{}}

    def read(self) -> dict[str, Any]:
        return dict(self._state)

    def begin(self, action: str, args: dict[str, Any]) -> None:
        self._state[action] = args

    def done(self, action: str, args: dict[str, Any]) -> bool:
        """The real one must measure this. That a command was sent proves nothing."""
        return bool(self._state.get(action) == args)

    def halt(self) -> None:
        """The real one must end all motion, and drop nothing."""


def connect(config: dict[str, Any]) -> Mock:
    """Import the SDK here, and return something with the mock's methods. REPORT.md lists the SDK's."""
    raise Refused("driver.unwritten", "`connect` in driver.py is not written yet. Set `mock = true`.")


class Device(Driver):
    def open(self) -> None:
        # Readings and `stop` come on other threads. Never wait while holding this.
        self.lock = threading.Lock()
        self.device = Mock() if self.mock else connect(self.config)

    def stop(self, why: Why) -> None:
        with self.lock:
            self.device.halt()

    def read_{name}(self, call: Call) -> dict[str, Any]:
        with self.lock:
            return {{"state": self.device.read()}}
{methods}
    def _carry_out(self, action: str, call: Call) -> Outcome:
        with self.lock:
            call.wait()  # raises once the call is stopped, so no command follows a stop
            self.device.begin(action, call.args)
        while True:
            with self.lock:
                if self.device.done(action, call.args):
                    return reached("The device is as it was asked to be.")
            call.wait(0.02)
'''

_METHOD = """
    def {skill}(self, call: Call) -> Outcome:
        return self._carry_out("{title}", call)
"""


def actions(name: str, operations: Sequence[Operation]) -> dict[str, Operation]:
    """By the name of the skill that stands for each."""
    chosen: dict[str, Operation] = {}
    for it in operations:
        skill = f"{name}_{snake(it.name).removeprefix(f'{name}_')}"[:40]
        if it.role == "actuate" and len(chosen) < MAX_ACTIONS and skill != f"read_{name}":
            chosen.setdefault(skill, it)
    return chosen


def scaffold(name: str, transport: Transport, chosen: dict[str, Operation]) -> dict[str, str]:
    """Each file's text."""
    limits: dict[str, str] = {}
    skills = ""
    for skill, operation in chosen.items():
        skills += f'\n[skills.{skill}]\neffect = "actuate"\nsummary = "Say here what this does."\n'
        fields = dict(_field(parameter, limits) for parameter in operation.parameters)
        if fields:
            skills += f"\n[skills.{skill}.args]\n{_rows(fields)}"
    manifest = _MANIFEST.format(
        name=name,
        transport=transport.name,
        network=json.dumps(transport.name not in _LOCAL | _DEVICES),
        setting=transport.setting,
        kind="device" if transport.name in _DEVICES else "string",
        limits=_rows(limits),
        skills=skills,
    )
    methods = "".join(_METHOD.format(skill=skill, title=it.title) for skill, it in chosen.items())
    return {MANIFEST: manifest, CODE: _CODE.format(name=name, methods=methods)}


def _field(parameter: Parameter, limits: dict[str, str]) -> tuple[str, str]:
    """Adds the limit that binds it."""
    name, kind = snake(parameter.name)[:30], _TYPES.get(parameter.kind or "", "number")
    if not name[:1].isalpha() or name in ("wait", "dry_run"):
        name = f"sdk_{name}"
    if kind == "boolean":
        return name, '{ type = "boolean" }'
    limit = f"{name}_names" if kind == "string" else f"{name}_range"
    limits[limit] = '{ kind = "names" }' if kind == "string" else '{ kind = "range", min = 0, max = 0 }'
    field = f'{{ type = "{kind}", limit = "{limit}" }}'
    return name, f'{{ type = "list", items = {field} }}' if parameter.kind == "numbers" else field


def _rows(table: dict[str, str]) -> str:
    return "".join(f"{key} = {value}\n" for key, value in table.items())
