"""A self-signed certificate for a listener, its fingerprint, and the server's side of TLS."""

import hashlib
import ipaddress
import os
import re
import socket
import ssl
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from robotd.common.errors import SetupError, os_errors
from robotd.common.files import write_atomic
from robotd.common.schema import printable

# Fixed, since the robot's date cannot be trusted. The end is RFC 5280's way to say "never".
_VALID = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
_MAKE = "Make a pair with `robotd tls init`."


def make_certificate(certificate: Path, key: Path, names: Iterable[str] = (), replace: bool = False) -> str:
    """Write both files and give the fingerprint. Raises SetupError.

    It is good for `names`, which are host names or addresses, and for this machine's own and loopback names.
    """
    if certificate.resolve() == key.resolve():
        raise SetupError(f"{key} is named as both the certificate and the key. Name two files.")
    for path in (certificate, key):
        if not replace and path.exists():
            raise SetupError(f"{path} exists, and clients may have pinned it. Delete it to make a new one.")
    host = socket.gethostname().lower()
    own = [host, f"{host.partition('.')[0]}.local"] if _HOST.fullmatch(host) else []
    named = [name for name in names if name not in ("0.0.0.0", "::")]
    hosts = dict.fromkeys(map(_general_name, [*named, *own, "localhost", "127.0.0.1", "::1"]))
    # P-256, as browsers do not accept Ed25519 certificates.
    private = ec.generate_private_key(ec.SECP256R1())
    public = private.public_key()
    identifier = x509.SubjectKeyIdentifier.from_public_key(public)
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"robotd {identifier.digest.hex()[:12]}")])
    made = (
        x509.CertificateBuilder(name, name, public, x509.random_serial_number(), *_VALID)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        # Not an authority: trusting it must not let the robot vouch for other sites.
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(identifier, critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(public), critical=False)
        .sign(private, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = private.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    for path, data, mode in ((key, secret, 0o600), (certificate, made.public_bytes(pem), 0o644)):
        with os_errors(f"{path} cannot be written", "Choose another place."):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomic(path, data, mode)
    return certificate_fingerprint(certificate)


def keep_certificate(certificate: Path, key: Path, names: Iterable[str] = ()) -> None:
    """Make the pair unless it is there, since clients may have pinned it. Raises SetupError."""
    # Not Path's method, which raises where the folder is closed to this user.
    if not (os.path.exists(certificate) and os.path.exists(key)):  # noqa: PTH110
        make_certificate(certificate, key, names, replace=True)


def certificate_fingerprint(certificate: Path) -> str:
    """SHA-256 of the first certificate's DER, in lower-case hex. Raises SetupError."""
    try:
        first = x509.load_pem_x509_certificates(_read(certificate, "certificate"))[0]
    except ValueError:
        raise SetupError(f"TLS certificate {certificate} is not a PEM certificate. {_MAKE}") from None
    return hashlib.sha256(first.public_bytes(serialization.Encoding.DER)).hexdigest()


def server_context(certificate: Path, key: Path) -> ssl.SSLContext:
    """TLS 1.2 or later. The pair may come from anywhere. Raises SetupError."""
    certificate_fingerprint(certificate)
    _read(key, "key")
    if key.stat().st_mode & 0o007:
        raise SetupError(f"TLS key {key} is open to every user. Run `chmod 600` on it.")

    def no_passphrase() -> bytes:
        raise SetupError(f"TLS key {key} has a passphrase, which a daemon cannot type. Remove it.")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(certificate, key, no_passphrase)
    except OSError:
        raise SetupError(
            f"TLS key {key} is not a usable PEM private key for {certificate}. {_MAKE}"
        ) from None
    return context


def _read(path: Path, what: str) -> bytes:
    with os_errors(f"TLS {what} {path} cannot be read", "Let robotd read it."):
        if not path.is_file():
            raise SetupError(f"TLS {what} {path} is missing or is not a file. {_MAKE}")
        with path.open("rb") as file:
            return file.read(1 << 20)


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name.strip("[]")))
    except ValueError:
        host = name.lower().removesuffix(".")
    if len(host) > 253 or not _HOST.fullmatch(host):
        raise SetupError(
            f'"{printable(name)}" is not a host name or an address. Give one in ASCII, with no port.'
        )
    return x509.DNSName(host)
