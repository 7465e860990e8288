"""What the image holds before its first boot, and the files published with it."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from robotd import __version__
from tests.image.guest import partitions, read_boot_file


def unpack(card, index, folder):
    source = f"{card}?offset={partitions(card)[index][0]}"
    subprocess.run(["debugfs", "-R", f'rdump / "{folder}"', source], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def root(card, tmp_path_factory):
    folder = unpack(card, 1, tmp_path_factory.mktemp("root"))
    yield folder
    shutil.rmtree(folder)


def sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def test_size_checksums_and_manifest(built, card):
    image = built("img.zst")
    assert image.stat().st_size <= 700e6
    subprocess.run(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=image.parent, check=True)
    assert image.name in (image.parent / "SHA256SUMS").read_text()
    (entry,) = json.loads(built("rpi-imager-manifest").read_text())["os_list"]
    assert all(entry[key] for key in ("name", "description", "icon", "url", "release_date", "devices"))
    assert entry["init_format"] == "cloudinit"
    assert (entry["extract_size"], entry["extract_sha256"]) == (card.stat().st_size, sha256(card))
    assert entry["image_download_size"] == image.stat().st_size


def test_the_package_list(built):
    listed = built("packages.txt").read_text()
    for start in (f"deb robotd {__version__}", "deb linux-image-arm64 ", "python aiohttp ", "python gpiod "):
        assert f"\n{start}" in listed


@pytest.mark.parametrize("name", ["start4.elf", "fixup4.dat", "bcm2711-rpi-4-b.dtb", "bcm2712-rpi-5-b.dtb"])
def test_the_boot_partition_has_what_a_pi_loads(card, name):
    assert read_boot_file(card, name)


def test_a_pi_5_with_the_d0_chip_gets_its_own_tree_whichever_way_its_firmware_asks(card, tmp_path):
    own = read_boot_file(card, "bcm2712-d-rpi-5-b.dtb")
    assert read_boot_file(card, "bcm2712d0-rpi-5-b.dtb") == own
    (tmp_path / "own").write_bytes(own)
    (tmp_path / "first").write_bytes(read_boot_file(card, "bcm2712-rpi-5-b.dtb"))
    (tmp_path / "overlay").write_bytes(read_boot_file(card, "overlays/bcm2712d0.dtbo"))
    subprocess.run(["fdtoverlay", "-i", "first", "-o", "patched", "overlay"], cwd=tmp_path, check=True)

    def devices(name):
        text = subprocess.check_output(["dtc", "-qs", "-Idtb", "-Odts", tmp_path / name], text=True)
        return [line for line in text.splitlines() if line.startswith("\t\t") and "line-names" not in line]

    assert devices("patched") == devices("own") != devices("first")


def test_no_password_key_token_or_id(root, card, tmp_path):
    accounts = [line.split(":") for line in (root / "etc/shadow").read_text().splitlines()]
    assert [name for name, secret, *_ in accounts if not re.fullmatch(r"[!*]+", secret)] == []
    users = [line.split(":") for line in (root / "etc/passwd").read_text().splitlines()]
    assert [name for name, _, uid, *_ in users if 1000 <= int(uid) < 65534] == []
    assert (root / "etc/machine-id").read_text() == ""
    for pattern in (
        "etc/ssh/ssh_host_*",
        "etc/ssl/private/*",
        "etc/robotd/*",
        "home/*",
        "root/.ssh/*",
        "var/lib/robotd/*",
        "var/lib/cloud/*",
        "var/lib/dbus/machine-id",
        "var/lib/systemd/random-seed",
        "var/lib/systemd/credential.secret",
    ):
        assert list(root.glob(pattern)) == []
    assert [path.name for path in unpack(card, 2, tmp_path).iterdir()] == ["lost+found"]


def test_apt_and_the_network_are_set_up_as_debian_ships_them(root):
    owned = {line for path in root.glob("var/lib/dpkg/info/*.list") for line in path.read_text().splitlines()}
    files = {f"/{path.relative_to(root)}" for path in (root / "etc/apt").rglob("*") if not path.is_dir()}
    assert files - owned == {"/etc/apt/sources.list.d/debian.sources"}
    stock, used = (
        set(re.findall(r"^URIs: (.*)", (root / path).read_text(), re.MULTILINE))
        for path in ("usr/share/doc/apt/examples/debian.sources", "etc/apt/sources.list.d/debian.sources")
    )
    assert used == stock != set()
    assert (root / "etc/resolv.conf").readlink() == Path("../run/systemd/resolve/stub-resolv.conf")
    assert (root / "etc/hostname").read_text() == "robot\n"
    for pattern in (
        "**/pip.conf",
        "**/uv.toml",
        "etc/dpkg/dpkg.cfg.d/*mmdebstrap",
        "usr/bin/qemu-*",
        "usr/local/share/ca-certificates/*",
        "usr/sbin/policy-rc.d",
        "var/lib/apt/lists/*",
    ):
        assert list(root.glob(pattern)) == []


def test_nothing_names_the_builder(root):
    """Its paths, name servers, proxies, mirrors and package indexes."""
    marks = {str(Path(__file__).resolve().parents[2]), "robotd-image/", "file:///tmp/"}
    marks |= set(re.findall(r"^nameserver (?!127\.)\S+", Path("/etc/resolv.conf").read_text(), re.MULTILINE))
    settings = subprocess.check_output(["apt-config", "dump"], text=True)
    marks |= set(re.findall(r'Proxy\S* "(\w+://[^"]+)"', settings))
    named = re.compile(r"(?i).*_proxy|(pip|uv)_.*(index|links).*|debian_mirror")
    marks |= {value for name, value in os.environ.items() if named.fullmatch(name) and "/" in value}

    def holding(texts):
        command = ["grep", "-rlF", *(f"-e{text}" for text in texts), "etc", "opt", "root", "var", "usr/local"]
        return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.split()

    assert "etc/fstab" in holding(["LABEL=CIDATA"])
    assert holding(marks) == []
