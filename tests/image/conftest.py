"""`make test-image` runs these on what `make image` built."""

import os
import subprocess
from pathlib import Path

import pytest

from robotd import __version__


@pytest.fixture(scope="session")
def built():
    """The path of an output, by its ending."""
    folder = Path(os.environ.get("OUT_DIR") or Path(__file__).resolve().parents[2] / "dist")

    def find(ending):
        name = f"robotd_{__version__}_arm64" if ending == "deb" else f"robotd-{__version__}-arm64"
        path = folder / f"{name}.{ending}"
        assert path.exists(), f"{path} is missing. Run `make image`."
        return path

    return find


@pytest.fixture(scope="session")
def card(built, tmp_path_factory):
    path = tmp_path_factory.mktemp("image") / "card.img"
    subprocess.run(["zstd", "-qd", "--sparse", built("img.zst"), "-o", path], check=True)
    yield path
    path.unlink()
