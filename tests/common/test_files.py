import codecs
import os
import stat

import msgspec
import pytest

from robotd.common import files
from robotd.common.errors import SetupError


class Limb(msgspec.Struct):
    speed_mps: float


class Sample(msgspec.Struct):
    name: str = ""
    limbs: dict[str, Limb] = {}
    others: list[Limb] | None = None


TEXTS = {
    "json": '{\n"name": "Küche",\n"limbs": {"left": {"speed_mps": 1}}\n}\n',
    "toml": '# note\nname = "Küche"\n[limbs.left]\nspeed_mps = 1\n',
}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
    ],
)
@pytest.mark.parametrize("format", TEXTS)
def test_however_it_was_saved_it_loads_the_same(tmp_path, format, bom, encoding, newline):
    for name in (f"a.{format}", f"A.{format.upper()}", f"a.{format}.txt"):
        (tmp_path / name).write_bytes(bom + TEXTS[format].replace("\n", newline).encode(encoding))
        assert files.load(tmp_path / name, Sample, "sample") == Sample("Küche", {"left": Limb(1.0)})


BAD = [
    ("json", b" \n", "is empty"),
    ("json", b'{"name": "a", "name": "b"}', "`name` is given twice"),
    ("toml", b'name = "a"\nname = "b"\n', "line 2.*given twice"),
    ("json", b'{"nmae": "a"}', "unknown key `nmae`. Did you mean `name`"),
    ("json", b'{"zzz": "a"}', "Choose from: name, limbs, others"),
    ("json", b'{"others": [{"speed_mps": 1, "speed": 2}]}', r"unknown key `others\[0\].speed`"),
    ("json", b'{"limbs": {"left": {}}}', "`limbs.left.speed_mps` is missing"),
    ("json", b'{"limbs": {"left": {"speed_mps": NaN}}}', "`limbs.left.speed_mps` is nan"),
    ("json", b'{"limbs": {"left": {"speed_mps": 1e999}}}', "is inf"),
    ("toml", b"limbs.left.speed_mps = -inf", "is -inf"),
    ("toml", b"limbs.left.speed_mps = true", "`limbs.left.speed_mps` is true. Expected a number"),
    ("toml", b'limbs.left.speed_mps = "1"', 'is "1". Expected a number'),
    ("toml", b"name = 2026-01-01", "`name` is .*Expected text"),
    ("toml", b"limbs.left.speed_mps = " + b"9" * 400, "too large"),
    ("toml", b"name = 0x" + b"f" * 9000, "too large"),
    ("json", b"9" * 5000, "too large a number"),
    ("toml", b"a = " + b"9" * 5000, "thousands of digits"),
    ("toml", b"[limbs.a]\nx = 1\nx = 2\n", "line 3.*given twice"),
    ("toml", b"[limbs]\n[limbs]\n", "line 2.*given twice"),
    ("json", b"NaN", "it is nan"),
    ("json", b"[]", "Expected a table"),
    ("json", b'{"name": "\\ud800"}', "broken Unicode"),
    ("json", b'{"\\u001b[2J": 1}', r"`\\x1b\[2J`"),
    ("json", b'{"name": "a",\n}', "not valid JSON.*line [12].*trailing commas"),
    ("toml", "name = \u201ca\u201d".encode(), "curly quotes"),
    ("toml", b'name = "a', "complete"),
    ("toml", b'a = """\n"""\nname = """a\n', "complete"),
    ("toml", b"a = [\n1,\n]\nname = a\nb = 1\n", "line 4.*near `name = a`"),
    ("toml", b"name = a\n", "line 1.*needs quotes"),
    ("toml", 'name =\xa0"a"'.encode(), "non-breaking space"),
    ("json", b"```json\n{}\n```", "Markdown fence"),
    ("toml", b"\n" + 'name = "Küche"'.encode("cp1252"), r"not UTF-8 text \(see line 2\)"),
    ("json", b" " * (files.MAX_BYTES - 1) + b"{}", "larger than 1 MiB"),
    ("json", b"[" * 33 + b"]" * 33, "32 levels"),
    ("json", b"[" * 500_000, "32 levels"),
    ("toml", b"a = " + b"[" * 500_000, "32 levels"),
    ("toml", b"a." * 400_000 + b"a = 1", "32 levels"),
    ("toml", b"[" + b'"a" . ' * 100_000 + b"a]", "32 levels"),
    ("toml", b"x = {y = 1, " + b"'a'." * 100_000 + b"a = 1}", "32 levels"),
]


@pytest.mark.parametrize(("format", "data", "message"), BAD, ids=[f"{case[0]} {case[2]}" for case in BAD])
def test_bad_input_is_explained_in_one_printable_line(format, data, message):
    with pytest.raises(SetupError, match=f"^sample.*{message}") as error:
        files.parse(data, format, Sample, "sample")
    assert str(error.value).isprintable()
    assert len(str(error.value)) < 400


def test_a_count_may_be_written_with_a_point():
    assert files.parse(b"[2.0, 1e3, -4]", "json", list[int], "sample") == [2, 1000, -4]


def test_a_document_built_in_python_gets_the_same_checks():
    with pytest.raises(SetupError, match=r"unknown key `top\.others\[0\]\.speed`"):
        files.convert({"others": ({"speed_mps": 1, "speed": 2},)}, Sample, "sample", "top")


def test_input_at_the_limits_loads():
    assert files.parse(b" " * (files.MAX_BYTES - 2) + b"{}", "json", Sample, "sample") == Sample()
    assert str(files.parse(b"[" * 32 + b"]" * 32, "json", list, "sample")) == "[" * 32 + "]" * 32


def test_what_is_not_a_readable_file_is_explained(tmp_path):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "big").write_bytes(b"#" * (2 * files.MAX_BYTES))
    for name, message in [
        ("absent", "absent does not exist"),
        ("folder", "folder is a folder"),
        ("fifo", "fifo is a pipe"),
        ("loop", "loop cannot be read: Too many levels"),
        ("big", "big is larger than 1 MiB"),
        ("nul\0", "not a usable path"),
    ]:
        with pytest.raises(SetupError, match=message):
            files.load(tmp_path / name, Sample, "sample")


def test_write_atomic_syncs_the_data_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    path, syncs = tmp_path / "state", []
    files.write_atomic(path, b"old", 0o644)
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    monkeypatch.setattr(
        os, "fsync", lambda fd: syncs.append((stat.S_IFMT(os.fstat(fd).st_mode), path.read_bytes()))
    )
    files.write_atomic(path, b"new")
    assert syncs == [(stat.S_IFREG, b"old"), (stat.S_IFDIR, b"new")]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_full_disk_keeps_the_old_file_and_leaves_no_litter(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    files.write_atomic(tmp_path / "state", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        files.write_atomic(tmp_path / "state", b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"state": b"old"}
