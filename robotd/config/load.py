"""robotd.toml (version 1), loaded with every file that it names. No port is opened."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from firmware_limits.floors import tightened
from firmware_limits.profile import POSITION_GAIN, POSITION_GAINS, WheelControl
from robotd.body.battery import PACKS, Choice
from robotd.body.calibration_file import calibration_warnings, load_calibration
from robotd.body.description import Description
from robotd.body.description_file import load_description
from robotd.body.zeros_file import ZEROS, load_zeros
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.network import Network, made_pair, needs_tls
from robotd.common.processes import HEADER_CHIP
from robotd.common.schema import printable, suggest
from robotd.config import tables
from robotd.config.model import TRAIL_CAP_MIB, Config, Gpio
from robotd.config.variants import stated_variants
from robotd.envelope.capsule import load_grant
from robotd.envelope.grant import Grant

_Place = Annotated[float, Meta(ge=-1e4, le=1e4)]  # A choice: no floor is 10 km across.
_HOST_NAME = r"[a-z0-9_]([a-z0-9_.-]{0,251}[a-z0-9])?"


class _Wiring(Struct):
    robot: str
    buses: dict[str, str]


class _File(_Wiring):
    grant: str
    calibration: str | dict[str, str]
    version: Literal[1] = 1
    zeros: str = ZEROS
    state_dir: str = "state"
    listen: str = "127.0.0.1:8900"
    network: Network = "tls"
    allowed_hosts: tuple[str, ...] = ()
    local_grant: str | None = None
    start_pose: tuple[_Place, _Place, _Place] | None = None
    rate_hz: Annotated[int, Meta(ge=50, le=100)] = 100
    watchdog_ms: Annotated[int, Meta(ge=50, le=500)] = 150
    position_gain: Annotated[int, Meta(ge=POSITION_GAINS[0], le=POSITION_GAINS[1])] = POSITION_GAIN
    servo_variant: str | dict[str, str] | None = None
    battery: Choice | None = None
    wheel_control: WheelControl = "speed"
    trail_cap_mib: Annotated[int, Meta(ge=1, le=1 << 20)] = TRAIL_CAP_MIB
    tls_certificate: str | None = None
    tls_key: str | None = None
    body: dict[str, Any] = {}
    floors: dict[str, float] = {}
    gpio: Gpio | None = None
    features: tuple[str, ...] | None = None


def load_config(path: str | os.PathLike[str]) -> Config:
    """Raises SetupError for the first fault in the config, description, calibration or a grant."""
    path = files.resolve(os.fspath(path), ".", "the config's path")
    label, document = files.describe("config", path), files.load(path, dict[str, Any], "config")
    try:
        return _checked(document, path, label)
    except SetupError as error:
        # In TOML, a line that is added at the end of the file belongs to its last table.
        stray = re.match(rf"{re.escape(label)}: unknown key `[^`]+\.(\w+)`", str(error))
        if stray and stray[1] in _File.__struct_fields__:
            raise SetupError(f"{error} The config's own `{stray[1]}` goes above the first [table].") from None
        raise


def _checked(document: dict[str, Any], path: Path, label: str) -> Config:
    owned = tables.owners()
    known = [*_File.__struct_fields__, *owned]
    if unknown := [key for key in document if key not in known]:
        raise SetupError(f"{label}: unknown key `{printable(unknown[0])}`. {suggest(unknown[0], known)}")
    file = files.convert({key: it for key, it in document.items() if key not in owned}, _File, label)

    def locate(key: str, text: str) -> Path:
        return files.resolve(text, path.parent, f"{label}: `{printable(key)}`")

    robot = load_description(file.robot, file.body, path.parent, source=label)
    buses = _buses(file.buses, robot, path, label)
    host, port = _listen(file.listen, label)
    state_dir = locate("state_dir", file.state_dir)
    # Not Path's methods: they raise where a parent folder is closed to the user who runs the check.
    if os.path.exists(state_dir) and not os.path.isdir(state_dir):  # noqa: PTH110, PTH112
        raise SetupError(f"{label}: {files.describe('`state_dir`', state_dir)} is a file. Name a folder.")
    try:
        floors = tightened(file.floors)
        if file.battery and PACKS[file.battery].least_v > floors.min_voltage_v:
            floors = tightened(file.floors | {"min_voltage_v": PACKS[file.battery].least_v})
    except ValueError as error:
        raise SetupError(f"{label}: [floors]: {printable(str(error), 1000)}") from None

    if isinstance(file.calibration, str):
        calibration = load_calibration(locate("calibration", file.calibration), robot)
    else:
        parts = {part: locate(f"calibration.{part}", text) for part, text in file.calibration.items()}
        try:
            calibration = load_calibration(parts, robot)
        except SetupError as error:
            raise SetupError(f"{label}: {error}") from None
    zeros_path = locate("zeros", file.zeros)
    zeros, stale = load_zeros(zeros_path, robot, calibration)
    if file.zeros != ZEROS and not os.path.lexists(zeros_path):
        stale.append(
            f"`zeros` names {printable(str(zeros_path), 400)}, which does not exist, so no measured zero is "
            "used. Correct the path, or run `robotd calibrate arm`."
        )
    grant_path = locate("grant", file.grant)
    grant = load_grant(grant_path)
    local_grant = None if file.local_grant is None else load_grant(locate("local_grant", file.local_grant))

    tls = None
    if file.tls_certificate is not None and file.tls_key is not None:
        tls = str(locate("tls_certificate", file.tls_certificate)), str(locate("tls_key", file.tls_key))
    elif (file.tls_certificate, file.tls_key) != (None, None):
        raise SetupError(f"{label}: TLS needs both `tls_certificate` and `tls_key`. Add the other.")
    if tls and file.network == "http":
        raise SetupError(f'{label}: `network` is "http", but `tls_certificate` is for TLS. Remove one.')
    if tls is None and needs_tls(host, file.network):
        certificate, key = made_pair(state_dir, "robotd")
        tls = str(certificate), str(key)

    if file.start_pose:
        tables.check_heading("start_pose", file.start_pose[2], label)
    warnings = calibration_warnings(calibration, robot) + stale
    for given in filter(None, (grant, local_grant)):
        warnings += _grant_warnings(given, robot)
    if robot.base and robot.base.unstated:
        warnings.append(
            "The base only creeps: kits differ in their wheels, and on 5-inch ones every distance would be "
            '27% over. For version 0.4, write `robot = "xlerobot-0.4"`, and delete `mount` and `track_m` '
            f"under [body]. For another, measure the wheels and their track, and {robot.base.how_to_state}."
        )
    if file.start_pose and not robot.base:
        warnings.append(f"`start_pose` has no effect: {robot.name} has no wheels.")
    config = Config(
        path=str(path),
        description=robot,
        calibration=calibration,
        zeros=zeros,
        zeros_path=str(zeros_path),
        buses=buses,
        state_dir=str(state_dir),
        host=host,
        port=port,
        grant=grant,
        grant_path=str(grant_path),
        local_grant=local_grant,
        start_pose=file.start_pose,
        rate_hz=file.rate_hz,
        watchdog_ms=file.watchdog_ms,
        floors=floors,
        position_gain=file.position_gain,
        wheel_control=file.wheel_control,
        variants=stated_variants(file.servo_variant, robot, label),
        allowed_hosts=tuple(_allowed_host(text, label) for text in file.allowed_hosts),
        warnings=tuple(warnings),
        battery=file.battery,
        gpio=_gpio(file.gpio, path, label),
        trail_cap_mib=file.trail_cap_mib,
        tls=tls,
        secrets=(str(state_dir), tls[1]) if tls else (str(state_dir),),
        features=tables.chosen(file.features, document, label),
    )
    return tables.with_tables(config, document, label)


def load_wiring(path: str | os.PathLike[str]) -> tuple[Description, dict[str, str]]:
    """Only the robot and its buses' devices: all that a halt needs, whatever else in the file is wrong."""
    path = files.resolve(os.fspath(path), ".", "the config's path")
    label = files.describe("config", path)
    document = files.load(path, dict[str, Any], "config")
    file = files.convert(
        {key: document[key] for key in ("robot", "buses") if key in document}, _Wiring, label
    )
    robot = load_description(file.robot, {}, path.parent, source=label)
    return robot, _buses(file.buses, robot, path, label)


def _buses(named: dict[str, str], robot: Description, path: Path, label: str) -> dict[str, str]:
    buses = {
        name: str(files.resolve(device, path.parent, f"{label}: `{printable(f'buses.{name}')}`"))
        for name, device in named.items()
    }
    _check_buses(buses, robot, label)
    return {name: buses[name] for name in robot.buses}


def _check_buses(buses: dict[str, str], robot: Description, label: str) -> None:
    owners: dict[str, str] = {}
    for name, device in buses.items():
        if name not in robot.buses:
            raise SetupError(
                f"{label}: `buses.{printable(name)}` is not a bus of {robot.name}. "
                f"{suggest(name, robot.buses)} Keys that are not buses go above [buses]."
            )
        real = os.path.realpath(device)
        if owners.setdefault(real, name) != name:
            raise SetupError(
                f"{label}: `buses.{owners[real]}` and `buses.{name}` are the same device, "
                f"{printable(real, 400)}. Each bus needs its own adapter; see /dev/serial/by-id/."
            )
    for name in robot.buses:
        if name not in buses:
            ids = ", ".join(str(motor.id) for motor in robot.motors if motor.bus == name)
            raise SetupError(
                f'{label}: `buses.{name}` is missing. Add {name} = "/dev/serial/by-id/..." under [buses], '
                f"for the adapter with ids {ids}."
            )


def _gpio(gpio: Gpio | None, path: Path, label: str) -> Gpio:
    if gpio is None:
        return Gpio()
    if gpio.stop_button == gpio.heartbeat:
        fault = "names no line" if gpio.heartbeat is None else f"uses line {gpio.heartbeat} twice"
        raise SetupError(f"{label}: [gpio] {fault}. Give `stop_button`, `heartbeat` or both a line each.")
    if gpio.chip == HEADER_CHIP:
        return gpio
    chip = files.resolve(gpio.chip, path.parent, f"{label}: `gpio.chip`")
    return Gpio(str(chip), gpio.stop_button, gpio.heartbeat)


def _host(text: str) -> str | None:
    """The plain form of a host name, an IPv4 address or a bracketed IPv6 address; None for anything else."""
    text = text.lower()
    try:
        if text.startswith("[") and text.endswith("]") and text.isprintable():
            return str(ipaddress.IPv6Address(text[1:-1]))
        if re.fullmatch(r"[\d.]+", text):
            return str(ipaddress.IPv4Address(text))
    except ValueError:
        return None
    return text if re.fullmatch(_HOST_NAME, text) else None


def _listen(text: str, label: str) -> tuple[str, int]:
    name, _, port = text.strip().rpartition(":")
    host = _host(name)
    if host is None or not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise SetupError(
            f'{label}: `listen` is "{printable(text)}". Give a host and a port up to 65535, such as '
            '"127.0.0.1:8900" or "[::1]:8900".'
        )
    return host, int(port)


def _allowed_host(text: str, label: str) -> str:
    host = _host(text) or _host(f"[{text}]")
    if host is None:
        raise SetupError(
            f'{label}: `allowed_hosts` has "{printable(text)}". Give a name or address alone, such as '
            '"robot.local", with no scheme, port or wildcard.'
        )
    return host


def _grant_warnings(grant: Grant, robot: Description) -> list[str]:
    absent = [f"the {name} arm" for name in grant.arms if name not in robot.arms]
    absent += [f"the {name} gripper" for name in grant.grippers if name not in robot.arms]
    if grant.base and not robot.base:
        absent.append("a base")
    if grant.head and not robot.head:
        absent.append("a head")
    warnings = [f'grant "{grant.name}" names {limb}, which {robot.name} lacks.' for limb in absent]
    if grant.not_enforced:
        warnings.append(f'grant "{grant.name}": robotd does not enforce {", ".join(grant.not_enforced)}.')
    if not grant.skills:
        warnings.append(f'grant "{grant.name}" allows nothing: it names no `actuation.skills`.')
    return warnings
