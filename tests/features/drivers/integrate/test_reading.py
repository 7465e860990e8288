"""Reading an SDK from each kind of source, within limits, and running none of it."""

import gzip
import io
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from robotd.common.errors import SetupError
from robotd.features.drivers.integrate import sdk as sdk_module
from robotd.features.drivers.integrate import sources
from robotd.features.drivers.integrate.operations import survey
from robotd.features.drivers.integrate.sdk import read_sdk
from robotd.features.drivers.integrate.transports import certainty, infer


def tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue())


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


@pytest.fixture
def files(tmp_path):
    """An SDK that leaves a mark if any of it runs."""
    mark = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    yield {"setup.py": mark, "acme_arm/__init__.py": f"import can\n{mark}"}
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def folder(tmp_path, files):
    for name, text in files.items():
        (tmp_path / "sdk" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sdk" / name).write_text(text)
    return tmp_path / "sdk"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves tmp_path's archives, and its repositories through git's own server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            if (tmp_path / path[1:]).is_file():
                answer = b"\r\n" + (tmp_path / path[1:]).read_bytes()
            else:
                env = {"GIT_PROJECT_ROOT": str(tmp_path), "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path}
                env |= {"QUERY_STRING": query, "REQUEST_METHOD": self.command}
                env |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "PATH": os.environ["PATH"]}
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                answer = subprocess.run(
                    ["git", "http-backend"], env=env, input=body, capture_output=True
                ).stdout
            status = b"404 Not Found" if answer.startswith(b"Status") else b"200 OK"
            self.wfile.write(b"HTTP/1.0 " + status + b"\r\n" + answer)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_folder_is_read_without_its_links_pipes_and_hidden_files(folder, files, tmp_path):
    (tmp_path / "key.txt").write_text("secret")
    (folder / "linked.txt").symlink_to(tmp_path / "key.txt")
    (folder / "above").symlink_to(tmp_path)
    (folder / ".key.txt").write_text("secret")
    os.mkfifo(folder / "pipe.py")
    sdk = read_sdk(str(folder))
    assert (sdk.texts, sdk.passed_over) == (files, 2)


@pytest.mark.parametrize(("name", "pack"), [("acme.tar.gz", tar), ("acme.whl", zipped)])
def test_an_archive_by_path_and_by_url(tmp_path, site, files, name, pack):
    (tmp_path / name).write_bytes(pack(files))
    assert read_sdk(str(tmp_path / name)).texts == files
    sdk = read_sdk(f"{site}/{name}?key=secret")
    assert (sdk.texts, sdk.origin) == (files, f"{site}/{name}")


def test_a_repository_is_read_with_no_hook_or_filter(tmp_path, site, folder, files, monkeypatch):
    (folder / ".gitattributes").write_text("* filter=mark\n")
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@example.invalid commit -qm sdk"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    (tmp_path / "config").write_text(f'[filter "mark"]\nsmudge = touch {tmp_path / "ran"}\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    assert read_sdk(f"{site}/sdk/.git").texts == files
    with pytest.raises(SetupError, match="git could not copy it"):
        read_sdk(f"{site}/absent")


def test_an_installed_module_is_not_imported(folder, files, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    assert list(read_sdk("acme_arm").texts) == ["acme_arm/__init__.py"]
    assert "acme_arm" not in sys.modules


def test_a_package_comes_as_a_wheel_and_is_never_built(tmp_path, files, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    for name, value in {"CONFIG_FILE": os.devnull, "NO_INDEX": "1", "FIND_LINKS": str(tmp_path)}.items():
        monkeypatch.setenv(f"PIP_{name}", value)
    about = {"METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1\n", "WHEEL": "Wheel-Version: 1.0\n"}
    wheel = zipped(files | {f"acme-1.dist-info/{name}": text for name, text in about.items()})
    (tmp_path / "acme-1-py3-none-any.whl").write_bytes(wheel)
    (tmp_path / "acme-2.tar.gz").write_bytes(tar({f"acme-2/{name}": text for name, text in files.items()}))
    assert read_sdk("acme").origin.startswith("the wheel acme-1-")
    with pytest.raises(SetupError, match="give that archive's URL"):
        read_sdk("acme==2")


@pytest.mark.parametrize("pack", [tar, zipped])
@pytest.mark.parametrize(
    ("held", "fault"),
    [
        ({"../out.py": ""}, "points outside"),
        ({"/etc/out.py": ""}, "points outside"),
        ({"a/" * 300 + "a.py": ""}, "has a path of over"),
        ({f"{n}.bin": "" for n in range(21)}, "has over 20 entries"),
        ({f"{n}.py": "#" * 400_000 for n in range(3)}, "has over 1 MiB of text"),
        ({"firmware.bin": "0"}, "has no source code"),
    ],
)
def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch, pack, held, fault):
    monkeypatch.setattr(sources, "MAX_ENTRIES", 20)
    monkeypatch.setattr(sources, "MAX_TEXT_BYTES", 1 << 20)
    (tmp_path / "sdk").write_bytes(pack(held))
    with pytest.raises(SetupError, match=fault):
        read_sdk(str(tmp_path / "sdk"))


def test_what_is_too_large_or_damaged_is_refused(tmp_path, site, monkeypatch):
    monkeypatch.setattr(sources, "MAX_UNPACKED_BYTES", 1 << 20)
    monkeypatch.setattr(sdk_module, "MAX_ARCHIVE_BYTES", 100)
    (tmp_path / "big.tgz").write_bytes(tar({"zeros.bin": "\0" * (2 << 20)}))
    (tmp_path / "cut.zip").write_bytes(zipped({"a.py": "pass"})[:-9])
    for source, fault in {
        f"{tmp_path}/big.tgz": "unpacks to over 1 MiB",
        f"{site}/big.tgz": r"was not downloaded \(it is over",
        f"{tmp_path}/cut.zip": "nor a whole zip",
        f"{tmp_path}/absent": "does not exist",
        "--index-url=x": "does not exist",
        f"file://{tmp_path}/cut.zip": "must be http or https",
        site.replace("//", "//me:secret@"): "with no password",
    }.items():
        with pytest.raises(SetupError, match=fault):
            read_sdk(source)


@pytest.mark.parametrize("package", ["scservo_sdk", "feetech-servo-sdk", "pyserial"])
def test_real_sdks(package):
    texts = read_sdk(package).texts
    found = infer(texts)
    assert (found[0].transport.name, certainty(found)) == ("serial", "clear")
    first = found[0].evidence[0]
    assert first.sign.removeprefix("imports ") in texts[first.path].split("\n")[first.line - 1]


@pytest.mark.parametrize(
    ("texts", "transport", "sure"),
    [
        (
            {"arm.py": "import os, can as c", "tests/a.py": "import serial", "b.py": "import requests"},
            "can",
            "clear",
        ),
        ({"arm.py": "import zmq\nprint 'old'", "b.py": "from serial import Serial"}, "serial", "likely"),
        ({"src/arm.cpp": "#include <linux/can.h>"}, "can", "clear"),
        ({"requirements.txt": "paho_mqtt>=2\n"}, "mqtt", "clear"),
        ({"README.md": "Plug it in as /dev/ttyUSB0. You can import it."}, "serial", "a guess"),
    ],
)
def test_the_transport_is_weighed(texts, transport, sure):
    found = infer(texts)
    assert (found[0].transport.name, certainty(found)) == (transport, sure)


def test_operations_come_from_python_and_from_headers():
    python = "class Arm:\n def MoveJ(self, q: list[float], wait=True): ...\n def get_stop_bits(self): ..."
    header = "int acme_set_speed(acme_t *arm, double speed);\nvoid acme_stop(void);"
    found, unparsed = survey({"a.py": python, "a.h": header, "old.py": "print 'a'", "deep.py": "(" * 9999})
    assert {it.signature: (it.role, [taken.kind for taken in it.parameters]) for it in found} == {
        "Arm.MoveJ(q)": ("actuate", ["numbers"]),
        "Arm.get_stop_bits()": ("sense", []),
        "acme_set_speed(speed)": ("actuate", ["number"]),
        "acme_stop()": ("stop", []),
    }
    assert unparsed == ["deep.py", "old.py"]
