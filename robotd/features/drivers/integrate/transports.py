"""How an SDK reaches its device, judged from what it imports, depends on and mentions."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from robotd.features.drivers.integrate.sources import CODE


@dataclass(frozen=True)
class Transport:
    """`setting` is the scaffold's name for the device's address. A `common` one has other uses too."""

    name: str
    setting: str
    modules: str
    packages: str = ""
    marks: tuple[str, ...] = ()
    common: bool = False


@dataclass(frozen=True)
class Evidence:
    """`sign` is made of this file's own words, never of the SDK's."""

    sign: str
    path: str
    line: int
    weight: int


@dataclass(frozen=True)
class Candidate:
    transport: Transport
    score: int
    evidence: tuple[Evidence, ...]


UNKNOWN = Transport("unknown", "address", "")
_TRANSPORTS = (
    Transport("lerobot", "port", "lerobot.robots", "lerobot", ("RobotConfig.register_subclass",)),
    Transport("mcp", "url", "mcp fastmcp", "mcp fastmcp", ("@modelcontextprotocol/sdk", "tools/call")),
    Transport(
        "ros", "namespace", "rclpy rospy roslibpy", "rclpy roslibpy", ("rclcpp/", "ros/ros.h", "cmd_vel")
    ),
    Transport("dds", "interface", "cyclonedds fastdds", "cyclonedds", ("dds/dds.h",)),
    Transport(
        "modbus", "address", "pymodbus minimalmodbus", "pymodbus minimalmodbus", ("modbus.h", "Modbus")
    ),
    Transport("can", "channel", "can canopen", "python-can canopen", ("linux/can.h", "socketcan", "AF_CAN")),
    Transport(
        "serial",
        "port",
        "serial serial_asyncio termios scservo_sdk dynamixel_sdk",
        "pyserial feetech-servo-sdk dynamixel-sdk serialport",
        ("termios.h", "/dev/ttyUSB", "/dev/ttyACM", "/dev/serial", "baudrate", "serialport"),
    ),
    Transport("i2c", "bus", "smbus smbus2 busio", "smbus smbus2", ("linux/i2c-dev.h", "/dev/i2c-")),
    Transport("spi", "device", "spidev", "spidev", ("linux/spi/spidev.h", "/dev/spidev")),
    Transport(
        "gpio", "chip", "gpiod gpiozero RPi lgpio pigpio", "gpiod gpiozero", ("gpiod.h", "/dev/gpiochip")
    ),
    Transport(
        "usb", "device", "usb usb1 hid", "pyusb libusb1 hidapi", ("libusb.h", "hidapi.h", "/dev/hidraw")
    ),
    Transport("bluetooth", "address", "bleak bluepy bluetooth", "bleak bluepy", ("AF_BLUETOOTH", "GATT")),
    Transport("grpc", "address", "grpc", "grpcio", ("grpcpp/", "@grpc/grpc-js")),
    Transport("mqtt", "address", "paho aiomqtt", "paho-mqtt aiomqtt", ("mosquitto.h", "mqtt://")),
    Transport("zeromq", "address", "zmq", "pyzmq", ("zmq.h",)),
    Transport("websocket", "url", "websocket websockets", "websockets websocket-client", ("ws://", "wss://")),
    Transport(
        "http",
        "url",
        "requests httpx aiohttp urllib3 urllib.request http.client",
        "requests httpx aiohttp axios",
        ("curl/curl.h", "reqwest::", "net/http"),
        common=True,
    ),
    Transport("socket", "address", "socket", "", ("sys/socket.h", "SOCK_STREAM", "SOCK_DGRAM")),
)
# Guesses: what the code imports says more than what it needs, mentions, or uses in an example.
_IMPORT, _DEPENDENCY, _MARK, _ASIDE = 6, 4, 2, 1
_ASIDES = re.compile(
    r"(?i)(^|/)(tests?|examples?|samples?|demos?|docs?|scripts?|tools)/|(^|/)test_|setup\.py$"
)
_IMPORTS = re.compile(r"(?m)^[ \t]*+(?:from ([\w.]++) import \(?(\w*+)|import ([\w., ]++))")
_REQUIRES = re.compile(r"(?m)^Requires-Dist: ([\w-]++)(?!.{0,200}extra ==)")
_LISTS = ("pyproject.toml", "setup.py", "setup.cfg", "Cargo.toml", "package.json")
_NEEDS = re.compile(r"""(?m)(?:^[ \t]*+|["'])([A-Za-z][\w-]*+)(?=[ \t]*+(?:[<>=~!\[(;"']|$))""")


def is_aside(path: str) -> bool:
    """A test, an example or a tool, and so no part of the SDK proper."""
    return _ASIDES.search(path) is not None


def infer(texts: Mapping[str, str]) -> list[Candidate]:
    """The likeliest first. Each sign counts once, where it weighs most, however often it is repeated."""
    best: dict[Transport, dict[str, Evidence]] = {}
    for path, text in sorted(texts.items()):
        for transport, sign, offset, weight in _signs(path, text):
            signs = best.setdefault(transport, {})
            if sign not in signs or weight > signs[sign].weight:
                signs[sign] = Evidence(sign, path, text.count("\n", 0, offset) + 1, weight)
    found = []
    for transport, signs in best.items():
        evidence = tuple(sorted(signs.values(), key=lambda it: -it.weight))
        total = sum(it.weight for it in evidence)
        found.append(Candidate(transport, (total + 1) // 2 if transport.common else total, evidence))
    return sorted(found, key=lambda it: (-it.score, _TRANSPORTS.index(it.transport)))


def certainty(candidates: list[Candidate]) -> str:
    if not candidates:
        return "no sign of one"
    first, *others = candidates
    if first.evidence[0].weight < _DEPENDENCY:
        return "a guess"
    return "likely" if others and 2 * others[0].score > first.score else "clear"


def _signs(path: str, text: str) -> Iterator[tuple[Transport, str, int, int]]:
    name = PurePosixPath(path).name
    proper = name.endswith(CODE) and not is_aside(path)
    imports = dict(_imports(text)) if name.endswith(".py") else {}
    needs = {it[1].lower().replace("_", "-"): it.start(1) for it in _needs(name, text)}
    for transport in _TRANSPORTS:
        for module in transport.modules.split():
            if module in imports:
                yield transport, f"imports {module}", imports[module], _IMPORT if proper else _ASIDE
        for package in transport.packages.split():
            if package in needs:
                yield transport, f"depends on {package}", needs[package], _DEPENDENCY
        for mark in transport.marks:
            if (offset := text.find(mark)) >= 0:
                weight = _IMPORT if mark.endswith((".h", "/")) else _MARK
                yield transport, f"mentions {mark}", offset, weight if proper else _ASIDE


def _imports(text: str) -> Iterator[tuple[str, int]]:
    """By pattern, since some SDKs are too old to parse. Backwards, so that a dict keeps the first."""
    for found in reversed(list(_IMPORTS.finditer(text))):
        for module in [f"{found[1]}.{found[2]}"] if found[1] else found[3].split(","):
            parts = module.strip().partition(" ")[0].split(".")
            yield parts[0], found.start()
            yield ".".join(parts[:2]), found.start()


def _needs(name: str, text: str) -> Iterator[re.Match[str]]:
    if name in ("METADATA", "PKG-INFO"):
        yield from _REQUIRES.finditer(text)
    elif name in _LISTS or name.startswith("requirements"):
        yield from _NEEDS.finditer(text)
