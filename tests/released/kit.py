"""The released files, and the secrets that were left out of them."""

import json
import shutil
import tomllib
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

RELEASED = Path(__file__).with_name("60082c5")
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
OPERATOR_TOKEN = "robotd_" + "o" * 43


def restored(folder):
    """A copy that may be written to, as it lay on the owner's disk."""
    shutil.copytree(RELEASED, folder, dirs_exist_ok=True)
    secrets = {
        "state/robot.key": KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        "state/operator.token": f"{OPERATOR_TOKEN}\n".encode(),
        "service.token": b"t" * 32 + b"\n",
    }
    for name, secret in secrets.items():
        (folder / "robot" / name).touch(0o600)
        (folder / "robot" / name).write_bytes(secret)
    return folder


def stored(path):
    return tomllib.loads(path.read_text()) if path.suffix == ".toml" else json.loads(path.read_text())


def assert_holds(found, wanted, at="it"):
    """`found` has every value of the plain data `wanted`. A later version may add fields."""
    if isinstance(wanted, dict):
        for key, value in wanted.items():
            item = found[key] if isinstance(found, dict) else getattr(found, key)
            assert_holds(item, value, f"{at}.{key}")
    elif isinstance(wanted, list):
        assert len(found) == len(wanted), at
        for index, (item, value) in enumerate(zip(found, wanted, strict=True)):
            assert_holds(item, value, f"{at}[{index}]")
    else:
        assert found == wanted, at
