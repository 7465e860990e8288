import hashlib
import http.client
import http.server
import os
import shutil
import ssl
import stat
import subprocess
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from robotd.common.errors import SetupError
from robotd.common.tls import certificate_fingerprint, make_certificate, server_context


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


@pytest.fixture
def pair(tmp_path):
    paths = tmp_path / "tls" / "robot.crt", tmp_path / "tls" / "robot.key"
    make_certificate(*paths, ["Robot.test.", "192.0.2.7"])
    return paths


@pytest.fixture
def port(pair):
    with http.server.HTTPServer(("127.0.0.1", 0), Hello) as server:
        server.socket = server_context(*pair).wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server.server_port
        server.shutdown()


def test_a_strict_client_accepts_it_and_sees_the_fingerprint(pair, port):
    context = ssl.create_default_context(cafile=pair[0])
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    client = http.client.HTTPSConnection("127.0.0.1", port, context=context)
    client.request("GET", "/")
    assert hashlib.sha256(client.sock.getpeercert(True)).hexdigest() == certificate_fingerprint(pair[0])
    assert client.getresponse().status == 204


@pytest.mark.skipif(not (shutil.which("curl") or os.environ.get("CI")), reason="needs curl")
@pytest.mark.parametrize(("name", "exit_code"), [("robot.test", 0), ("localhost", 0), ("other.test", 60)])
def test_curl_accepts_it_for_its_own_names(pair, port, name, exit_code):
    command = ["curl", "-s", "--noproxy", "*", "--cacert", pair[0], "--resolve", f"{name}:{port}:127.0.0.1"]
    assert subprocess.run([*command, f"https://{name}:{port}/"]).returncode == exit_code


def test_it_is_private_timeless_and_never_overwritten(pair):
    before = pair[0].read_bytes()
    made = x509.load_pem_x509_certificate(before)
    assert (made.not_valid_before_utc.year, made.not_valid_after_utc.year) == (1970, 9999)
    assert stat.S_IMODE(pair[1].stat().st_mode) == 0o600
    with pytest.raises(SetupError, match="exists"):
        make_certificate(*pair)
    with pytest.raises(SetupError, match="no port"):
        make_certificate(*pair, ["robot:8900"], replace=True)
    assert pair[0].read_bytes() == before


def test_each_wrong_file_is_named(pair, tmp_path):
    certificate, key = pair
    other, locked = tmp_path / "other.key", tmp_path / "locked.key"
    make_certificate(tmp_path / "other.crt", other)
    locked.touch(0o600)
    locked.write_bytes(
        serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"secret"),
        )
    )
    key.chmod(0o644)
    for files, words in [
        ((tmp_path / "absent", key), "certificate .*absent is missing"),
        ((certificate, tmp_path), "key .* not a file"),
        ((key, certificate), "not a PEM certificate"),
        ((certificate, other), "other.key is not a usable"),
        ((certificate, locked), "passphrase"),
        ((certificate, key), "chmod 600"),
    ]:
        with pytest.raises(SetupError, match=words):
            server_context(*files)
