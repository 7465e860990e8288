"""Off loopback, TLS: robotd's own rule, for a service that imports nothing of the daemon's."""

import hashlib
import ipaddress
import os
import re
import socket
import ssl
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from vision_service.errors import SetupError

# Fixed, since a robot's date cannot be trusted. The end is RFC 5280's way to say "never".
_VALID = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def own_pair(host: str) -> tuple[Path, Path]:
    """The certificate and key that are made once and then kept, since robots pin them."""
    home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    folder = Path(os.environ.get("STATE_DIRECTORY") or home / "robotd")
    pair = folder / "vision-tls.crt", folder / "vision-tls.key"
    try:
        if not all(path.exists() for path in pair):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            pair[0].unlink(missing_ok=True)
            # The certificate comes last, so that a start which is cut short leaves no pair that differs.
            certificate, key = _make(host)
            _write(pair[1], key, 0o600)
            _write(pair[0], certificate, 0o644)
    except OSError as error:
        raise SetupError(
            f"No certificate can be kept in {folder}: {error.strerror}. Give --tls-certificate and --tls-key."
        ) from None
    return pair


def serving(certificate: Path, key: Path) -> tuple[ssl.SSLContext, str]:
    """The server's context, and the fingerprint for robots to pin."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
        first = x509.load_pem_x509_certificates(certificate.read_bytes())[0]
    except (OSError, ValueError) as error:
        raise SetupError(f"The TLS files cannot be used: {error}. Give a PEM pair, unencrypted.") from None
    return context, hashlib.sha256(first.public_bytes(serialization.Encoding.DER)).hexdigest()


def _make(host: str) -> tuple[bytes, bytes]:
    own = socket.gethostname().lower()
    names: list[x509.GeneralName] = []
    for text in dict.fromkeys((host, own, f"{own.partition('.')[0]}.local", "localhost", "127.0.0.1", "::1")):
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(text)))
        except ValueError:
            names += [x509.DNSName(text)] if re.fullmatch(r"[\w.-]+", text, re.ASCII) else []
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    # Unique, so that several services' certificates can share one `ca_file`.
    name = x509.Name.from_rfc4514_string(f"CN=robotd-vision {serial:x}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, *_VALID)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return certificate.public_bytes(pem), key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)


def _write(path: Path, data: bytes, mode: int) -> None:
    scratch = path.with_suffix(".new")
    scratch.unlink(missing_ok=True)
    with os.fdopen(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    scratch.replace(path)
