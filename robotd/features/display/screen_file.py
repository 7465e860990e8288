"""`<state_dir>/screen.json` (version 1): all that the screen's browser needs, and its proof of being that.

Every local program is on loopback, so an address proves nothing. systemd hands this one file to the
kiosk's user, who can read nothing else of the state folder.
"""

import base64
import hashlib
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from robotd.common import files
from robotd.common.errors import SetupError

NAME = "screen.json"


class ScreenFile(Struct, frozen=True):
    """`spki` is the SHA-256 of the TLS certificate's public key, in base64, as Chromium pins one."""

    version: Literal[1]
    url: Annotated[str, Meta(pattern=r"^https?://[\w.:\[\]-]+/display\?lang=[a-z]{2}$(?!\n)")]
    key: Annotated[str, Meta(pattern=r"^robotd_[A-Za-z0-9_-]{43}$(?!\n)")]
    spki: Annotated[str, Meta(pattern=r"^[A-Za-z0-9+/]{43}=$(?!\n)")] | None = None

    @property
    def link(self) -> str:
        """A browser sends no server what follows the `#`."""
        return f"{self.url}#key={self.key}"


def read(path: Path) -> ScreenFile:
    """Raises SetupError."""
    return files.load(path, ScreenFile, "screen file")


def publish(state_dir: Path, url: str, certificate: Path | None) -> ScreenFile:
    """Bring the file up to date, keeping its key. Raises SetupError."""
    path, old = state_dir / NAME, None
    with suppress(SetupError):
        old = read(path)
    key = old.key if old else f"robotd_{secrets.token_urlsafe(32)}"
    try:
        new = ScreenFile(1, url, key, _spki(certificate) if certificate else None)
        if new != old or path.stat().st_mode & 0o077:
            files.write_atomic(path, msgspec.json.encode(new) + b"\n", 0o600)
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}. Mend the state folder.") from None
    return new


def _spki(certificate: Path) -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    key = x509.load_pem_x509_certificates(certificate.read_bytes())[0].public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return base64.b64encode(digest).decode()
