"""The robot's own Ed25519 key, which signs its tokens and its trail."""

import logging
import os
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from robotd.common import jws
from robotd.common.errors import SetupError, os_errors
from robotd.common.files import write_atomic

PRIVATE_NAME = "robot.key"
PUBLIC_NAME = "robot.pub"
_MAX_KEY_BYTES = 4096  # an Ed25519 key in PEM takes about 120

_log = logging.getLogger(__name__)


def robot_key(state_dir: Path, last_used: Ed25519PublicKey | None = None) -> Ed25519PrivateKey:
    """Made on first use. Raises SetupError rather than replace a key that is damaged or lost.

    The public file is derived again if it is wrong. `last_used` settles which of the two files that is.
    """
    path, public = state_dir / PRIVATE_NAME, state_dir / PUBLIC_NAME
    remedy = (
        f"Restore it from a backup. Or delete both it and {PUBLIC_NAME} to make a new one, "
        "which voids every token and starts a new trail."
    )
    with os_errors(f"Cannot use the robot's key {path}", "Check the folder."):
        if not os.path.lexists(path):
            if public.exists():
                raise SetupError(f"{path} is missing, though this robot has had a key. {remedy}")
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomic(path, jws.private_pem(Ed25519PrivateKey.generate()), 0o600)
        try:
            key = jws.private_key(_read(path))
        except ValueError:
            raise SetupError(f"{path} is not an unencrypted Ed25519 private key in PEM. {remedy}") from None
        if path.stat().st_mode & 0o077:
            path.chmod(0o600)
    try:
        published = load_public_key(public)
    except SetupError:
        published = None
    if published == key.public_key():
        return key
    if os.path.lexists(public):
        # A flipped bit in a private key leaves a valid key, but another robot's.
        if (last_used or published) not in (None, key.public_key()):
            raise SetupError(
                f"{path} is not the key that this robot has used, so it may be damaged. {remedy} "
                f"If you are sure of it, delete only {PUBLIC_NAME}."
            )
        _log.warning("%s is damaged, so it is derived again from %s.", public, PRIVATE_NAME)
    try:
        write_atomic(public, public_pem(key.public_key()), 0o644)
    except OSError as error:
        _log.error("%s cannot be written: %s. Remove it, then restart robotd.", public, error.strerror)
    return key


def load_public_key(path: str | os.PathLike[str]) -> Ed25519PublicKey:
    """Raises SetupError."""
    try:
        key = serialization.load_pem_public_key(_read(Path(path)))
    except OSError as error:
        raise SetupError(f"Cannot read the public key {path}: {error.strerror}.") from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise SetupError(f"{path} is not an Ed25519 public key in PEM. A robot's is its {PUBLIC_NAME}.")
    return key


def public_pem(public_key: Ed25519PublicKey) -> bytes:
    return public_key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_KEY_BYTES)
