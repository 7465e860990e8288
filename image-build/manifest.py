"""Prints the manifest through which Raspberry Pi Imager offers the image and its first-boot settings.

Arguments: the card image, its compressed form, the version, and the URL of the latter or "" for its path.
"""

import base64
import hashlib
import json
import sys
from datetime import date
from pathlib import Path

_DEVICES = {
    "pi4-64bit": ("Raspberry Pi 4", "Raspberry Pi 4 Model B and 400"),
    "pi5-64bit": ("Raspberry Pi 5", "Raspberry Pi 5"),
}
_ICON = (
    b'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 40 40"><circle cx="20" cy="20" r="18" '
    b'fill="#fc0"/><circle cx="20" cy="20" r="11" fill="#d22"/></svg>'
)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def manifest(card: Path, compressed: Path, version: str, url: str) -> dict[str, object]:
    icon = f"data:image/svg+xml;base64,{base64.b64encode(_ICON).decode()}"
    devices = [
        {"name": name, "description": about, "icon": icon, "tags": [tag], "matching_type": "exclusive"}
        for tag, (name, about) in _DEVICES.items()
    ]
    entry = {
        "name": f"robotd {version}",
        "description": "Debian with robotd, for an XLeRobot",
        "icon": icon,
        "url": url or compressed.absolute().as_uri(),
        "release_date": date.today().isoformat(),
        "devices": list(_DEVICES),
        "init_format": "cloudinit",
        "extract_size": card.stat().st_size,
        "extract_sha256": _sha256(card),
        "image_download_size": compressed.stat().st_size,
        "image_download_sha256": _sha256(compressed),
    }
    return {"imager": {"devices": devices}, "os_list": [entry]}


if __name__ == "__main__":
    print(json.dumps(manifest(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4]), indent=2))
