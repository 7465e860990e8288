"""A feature's events in the trail, with that feature installed and without it."""

import subprocess
import sys

import pytest

from robotd.audit.reading import describe, entries
from robotd.audit.verify import verify
from robotd.trail import events as ev
from robotd.trail import lines
from tests.trail.kit import PUBLIC, codes, events, forge, mark, marks, opened

pytestmark = pytest.mark.usefixtures("no_sync")


class Rang(ev.FeatureEvent, frozen=True, tag="bell"):
    times: int
    note: str = ""

    def payer(self, payer_of):
        return "bell"

    def words(self):
        return f"rang {self.times} times"


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setitem(ev.feature_kinds(), "bell", Rang)
    monkeypatch.setattr(lines, "_decode_known", lines._decode_known)  # forget it afterwards


def write(folder, *written, **options):
    trail = opened(folder, **options)
    for event in written:
        trail.append(event)
    assert trail.close(30)


def test_an_installed_features_event_is_read_charged_and_worded_as_it_says(tmp_path, installed):
    write(tmp_path, Rang(2))
    (entry,) = entries(tmp_path, kinds={"bell"})
    assert (entry.event, entry.share) == (Rang(2), "lasting/bell")
    assert describe(entry).endswith("bell       rang 2 times")
    assert verify(tmp_path, PUBLIC).ok


def test_a_known_kind_with_wrong_fields_is_unreadable(tmp_path, installed):
    write(tmp_path / "trail", mark(1))
    for wrong in ({"type": "bell", "times": "two"}, {"type": "lost"}, {"type": "\x1b"}, {"type": []}, {}):
        path = forge(
            tmp_path / "trail", tmp_path / "forged", lambda it, w=wrong: [w if it == mark(1) else it]
        )
        assert "trail.unreadable" in codes(verify(path, PUBLIC).problems), wrong


def test_without_its_feature_the_trail_goes_on_and_the_verdict_names_what_was_not_judged(tmp_path):
    write(tmp_path, Rang(2))
    write(tmp_path, mark(1))
    assert len(lines.segments(tmp_path)) == 1 and not events(tmp_path, ev.Recovered)
    verdict = verify(tmp_path, PUBLIC)
    assert not (verdict.ok or verdict.problems.count or verdict.violations.count)
    (entry,) = entries(tmp_path, kinds={"unknown"})
    assert entry.event == ev.Unknown("bell", {"times": 2})
    assert [(it.seq, it.code) for it in verdict.unjudged.first] == [(entry.seq, "trail.unjudged")]
    assert "`bell`" in verdict.first_fault.detail


def test_without_its_feature_its_events_still_rotate_and_the_robots_own_stay(tmp_path):
    write(tmp_path, mark(1), *[Rang(n, "ding " * 50) for n in range(4000)], cap_bytes=1 << 20)
    verdict = verify(tmp_path, PUBLIC, referee=False)
    assert verdict.rotated and verdict.unjudged.count and not verdict.problems.count
    assert marks(tmp_path) == [1]


def test_a_trail_of_the_cores_events_imports_no_feature(tmp_path):
    write(tmp_path, mark(1))
    script = (
        "import pathlib, sys\n"
        "from robotd.trail import compaction, lines, writer\n"
        "compaction.share_sizes(compaction.read(lines.segments(pathlib.Path(sys.argv[1]))))\n"
        "print([name for name in sys.modules if name.startswith('robotd.features')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"
