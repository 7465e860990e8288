"""What an SDK offers, from the syntax of its Python and its C headers, and what each name suggests."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from robotd.features.drivers.integrate.transports import is_aside

Role = Literal["open", "stop", "close", "actuate", "sense"]

_VERBS: dict[Role, str] = {
    "stop": "stop estop halt emergency abort brake",
    "open": "open connect",
    "close": "close disconnect shutdown",
    "sense": "get read is ping measure query",
    "actuate": "move goto go drive turn rotate grip grasp home lift set write send enable disable",
}
_BODILY = re.compile("joint|pos|angle|speed|vel|grip|servo|motor|move|drive|height|torque|force|state|status")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w{0,59}", re.ASCII)
_PROTOTYPE = re.compile(
    r"(?m)^[ \t]*+(?!return\b)(?:[\w:]++[ \t*&]++){1,5}(\w++)[ \t]*+\(([^()]{0,400}+)\)[ \w]*+;"
)
_C_PARAMETER = re.compile(r"(\w++)\s*+(\[\w*+\])?\s*+(?:=.*)?$")


@dataclass(frozen=True)
class Parameter:
    """`kind` is None where the SDK does not say."""

    name: str
    kind: Literal["number", "integer", "boolean", "text", "numbers"] | None


@dataclass(frozen=True)
class Operation:
    """Each name in it is a plain ASCII identifier. `parameters` leaves out most that have a default."""

    owner: str
    name: str
    role: Role
    parameters: tuple[Parameter, ...]
    path: str
    line: int

    @property
    def title(self) -> str:
        return f"{self.owner}.{self.name}".removeprefix(".")

    @property
    def signature(self) -> str:
        return f"{self.title}({', '.join(it.name for it in self.parameters)})"


def snake(name: str) -> str:
    parted = re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-zA-Z]|[A-Z]$)|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
    return re.sub("[^a-z0-9]+", "_", parted.lower()).strip("_")


def survey(texts: Mapping[str, str]) -> tuple[list[Operation], list[str]]:
    """The operations, those that sound most like a body's first, and the Python files that do not parse."""
    found: list[Operation] = []
    unparsed = []
    proper = {path: text for path, text in texts.items() if not is_aside(path)}
    for path, text in sorted((proper or texts).items()):
        if path.endswith((".h", ".hpp")):
            found += _declared(path, text)
        elif path.endswith((".py", ".pyi")):
            try:
                with warnings.catch_warnings(action="ignore"):
                    found += _defined(path, ast.parse(text).body, "")
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                unparsed.append(path)
    weight: Counter[str] = Counter()
    for it in found:
        weight[it.owner] += 4 if _BODILY.search(snake(it.name)) else 1

    def rank(it: Operation) -> tuple[bool, int, int]:
        apt = it.role not in ("actuate", "sense") or _BODILY.search(snake(it.name))
        return not apt, -weight[it.owner], snake(it.name).count("_")

    found.sort(key=rank)
    return found, unparsed


def _role(name: str) -> Role | None:
    """The first verb decides, so that `get_stop_bits` is no stop. C puts a library's prefix before it."""
    words = snake(name).split("_")
    if words[0] == "set" and {"stop", "estop"} & set(words[-1:]):
        return "stop"
    return next((role for word in words[:2] for role in _VERBS if word in _VERBS[role].split()), None)


def _operation(owner: str, name: str, taken: list[Parameter], path: str, line: int) -> Iterator[Operation]:
    names = (owner or "_", name, *(it.name for it in taken))
    if all(map(_IDENTIFIER.fullmatch, names)) and len(taken) <= 12 and (role := _role(name)):
        yield Operation(owner, name, role, tuple(taken), path, line)


def _defined(path: str, body: list[ast.stmt], owner: str) -> Iterator[Operation]:
    for node in body:
        if isinstance(node, ast.ClassDef) and not owner and not node.name.startswith("_"):
            yield from _defined(path, node.body, node.name)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.name.startswith("_"):
            if any(re.search("property|setter", ast.unparse(it)) for it in node.decorator_list):
                continue
            given = [it for it in (*node.args.posonlyargs, *node.args.args) if it.arg not in ("self", "cls")]
            needed = given[: max(0, len(given) - len(node.args.defaults))]
            if not needed and _role(node.name) == "actuate":
                needed = given[:3]
            taken = [_parameter(it.arg, ast.unparse(it.annotation) if it.annotation else "") for it in needed]
            yield from _operation(owner, node.name, taken, path, node.lineno)


def _declared(path: str, text: str) -> Iterator[Operation]:
    line, offset = 1, 0
    for found in _PROTOTYPE.finditer(text):
        line, offset = line + text.count("\n", offset, found.start()), found.start()
        taken = [
            _parameter(named[1], part.replace(named[1], "") + (" list" if named[2] else ""))
            for part in found[2].split(",")
            if "*" not in part and (named := _C_PARAMETER.search(part)) and named[1] != "void"
        ]
        yield from _operation("", found[1], taken, path, line)


def _parameter(name: str, declared: str) -> Parameter:
    words = set(re.findall("[a-z]+", declared.lower()))
    if words & {"list", "sequence", "tuple", "ndarray", "vector"}:
        return Parameter(name, "numbers")
    if words & {"float", "double"}:
        return Parameter(name, "number")
    if words & {"int", "uint", "long", "short"}:
        return Parameter(name, "integer")
    if "bool" in words:
        return Parameter(name, "boolean")
    return Parameter(name, "text" if words & {"str", "string"} else None)
