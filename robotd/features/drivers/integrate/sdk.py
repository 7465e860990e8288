"""Find what PATH, URL or PACKAGE names, by means that run none of it."""

import asyncio
import importlib.metadata
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from urllib.parse import urlsplit

from yarl import URL

from robotd.common.errors import SetupError
from robotd.common.fetch import FetchError, fetch
from robotd.common.network import exposes
from robotd.common.schema import printable
from robotd.features.drivers.integrate.sources import CODE, MAX_ARCHIVE_BYTES, SourceFiles

DEADLINE_S = 300.0  # A choice: the largest archive at 4 Mbit/s.
_CONNECT_S = 30.0
_ARCHIVES = (".zip", ".whl", ".tar", ".tgz", ".gz", ".bz2", ".xz")
_PACKAGE = re.compile(r"([A-Za-z0-9][\w.-]{0,99})(?:==([\w.+!]{1,40}))?", re.ASCII)


@dataclass(frozen=True)
class Sdk:
    """`origin` says in words where it came from."""

    title: str
    origin: str
    texts: Mapping[str, str]
    passed_over: int


def read_sdk(source: str) -> Sdk:
    files, package = SourceFiles(source), _PACKAGE.fullmatch(source)
    with tempfile.TemporaryDirectory(prefix="robotd-sdk-") as scratch:
        if "://" in source:
            title, origin = _from_url(source, files, Path(scratch))
        elif os.path.exists(source):  # noqa: PTH110 - it must not raise, whatever the text
            path = Path(source).absolute()
            files.add_path(path)
            title, origin = path.resolve().name, str(path)
        elif package and not package[1].lower().endswith((*_ARCHIVES, ".py")):
            title = package[1]
            origin = _installed(title, package[2], files) or _from_index(source, files, Path(scratch))
        else:
            raise SetupError(
                f'"{printable(source, 200)}" does not exist. Give a path, a URL or a package\'s name.'
            )
    if not files.texts:
        raise SetupError(f"{printable(origin, 200)} has no source code or documents. Give the SDK's source.")
    return Sdk(title, printable(origin, 400), files.texts, files.passed_over)


def _installed(name: str, version: str | None, files: SourceFiles) -> str | None:
    """By its distribution's name, or else the name that imports it. Neither look-up imports anything."""
    with suppress(importlib.metadata.PackageNotFoundError):
        found = importlib.metadata.distribution(name)
        inside = [file for file in found.files or () if ".." not in file.parts and not file.is_absolute()]
        if version in (None, found.version) and any(file.suffix in CODE for file in inside):
            for file in inside:
                with suppress(OSError):
                    files.add_file(Path(file.locate()), str(file))
            return f"the installed package {name} {found.version}"
    if version or not name.isidentifier() or not (spec := PathFinder.find_spec(name)) or not spec.origin:
        return None
    path = Path(spec.origin)
    if spec.submodule_search_locations:
        files.add_folder(path.parent, f"{name}/")
    else:
        files.add_file(path, path.name)
    return f"the installed module {name}"


def _from_index(requirement: str, files: SourceFiles, scratch: Path) -> str:
    # To learn even the name of a source distribution, pip would run its setup.py.
    flags = ["--only-binary=:all:", "--no-deps", "--ignore-requires-python", "--no-input", "--quiet"]
    fault = _attempt(
        [sys.executable, "-P", "-m", "pip", "download", *flags, requirement], scratch, os.environ
    )
    wheels = sorted(scratch.glob("*.whl"))
    if fault or not wheels:
        raise SetupError(
            f"{requirement} is no path or installed package, and pip got no wheel of it ({fault}). "
            "If it comes only as source, give that archive's URL."
        )
    files.add_path(wheels[0])
    return f"the wheel {wheels[0].name}, from pip's index"


def _from_url(url: str, files: SourceFiles, scratch: Path) -> tuple[str, str]:
    try:
        parts = urlsplit(url.removeprefix("git+"))
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in parts.netloc or not re.fullmatch("[!-~]+", url):
        raise SetupError(
            "The URL must be http or https, with no password. Or download it, and give the path."
        )
    if parts.query and exposes(parts.geturl()):
        raise SetupError("The URL is not encrypted, and its query may hold a key. Use https, or give a path.")
    name = parts.path.rstrip("/").rpartition("/")[2]
    origin = parts._replace(query="", fragment="").geturl()  # a query may hold a key
    if name.lower().endswith((*_ARCHIVES, *CODE)) and not url.startswith("git+"):
        _download(url, origin, scratch / name[-100:])
        files.add_path(scratch / name[-100:])
    else:
        _clone(origin, files, scratch)
    return name.removesuffix(".git"), origin


def _download(url: str, origin: str, target: Path) -> None:
    try:
        with target.open("wb") as file:
            downloading = fetch(
                URL(url, encoded=True),
                max_bytes=MAX_ARCHIVE_BYTES,
                timeout_s=DEADLINE_S,
                connect_s=_CONNECT_S,
                network="http",  # a query, which may hold a key, has been judged
                redirects=True,
                into=file,
            )
            if (status := asyncio.run(downloading).status) == 200:
                return
        fault = f"it answered {status}"
    except (FetchError, OSError) as error:
        fault = printable(str(error), 200)
    raise SetupError(f"{origin} was not downloaded ({fault}). Check it, or give a path.")


def _clone(url: str, files: SourceFiles, scratch: Path) -> None:
    """Nothing is checked out, and no config or template is read, so there is no hook or filter to run."""
    if not shutil.which("git"):
        raise SetupError(f"{url} is not an archive, and git is not installed. Give an archive's URL.")
    kept = {key: value for key, value in os.environ.items() if not key.startswith("GIT_") or "_SSL_CA" in key}
    env = kept | {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "HOME": str(scratch)}
    env |= {"GIT_ALLOW_PROTOCOL": "http:https", "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "false"}
    for command in (
        ["clone", "--quiet", "--bare", "--depth=1", "--template=", "--", url, "sdk.git"],
        ["--git-dir=sdk.git", "archive", "--output=sdk.tar", "HEAD"],
    ):
        if fault := _attempt(["git", *command], scratch, env):
            raise SetupError(
                f"{url} is not an archive, and git could not copy it ({fault}). "
                "Clone it yourself, and give the folder."
            )
    files.add_path(scratch / "sdk.tar")


def _attempt(command: list[str], scratch: Path, env: Mapping[str, str]) -> str | None:
    """What went wrong, if anything. No file that it writes can outgrow an archive's limit."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command,
            cwd=scratch,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_ARCHIVE_BYTES,) * 2),
        )
        try:
            if process.wait(DEADLINE_S) == 0:
                return None
        except subprocess.TimeoutExpired:
            return f"it took over {DEADLINE_S:g} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode == -signal.SIGXFSZ:
            return f"it is over {MAX_ARCHIVE_BYTES >> 20} MiB"
        log.seek(0)
        lines = log.read(1 << 16).decode(errors="replace").strip().splitlines()
    return printable(lines[-1], 200) if lines else f"exit {process.returncode}"
