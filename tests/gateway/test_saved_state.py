import msgspec
import pytest

from robotd.common import processes
from robotd.envelope.messages import Pose
from robotd.gateway import saved_state

DOUBT_BELOW_ZERO = saved_state.SavedState(
    boot_id=processes.boot_id(), state="disabled", cause=None, pose=Pose(uncertainty_m=-1), driving=False
)


@pytest.mark.parametrize(
    "content",
    [b"", b'{"x":' + b"[" * 100_000, b'{"version":2}', msgspec.json.encode(DOUBT_BELOW_ZERO)],
    ids=len,
)
def test_a_damaged_file_starts_the_daemon_stopped_and_lost(tmp_path, content):
    (tmp_path / "runtime.json").write_bytes(content)
    cause, pose = saved_state.recall(tmp_path, (1, 1, 0))
    assert cause.code == "daemon.state_lost"
    assert not pose.known


def save(folder, state="disabled", known=True, boot_id=None):
    pose = Pose(2, 3, known=known)
    saved_state.save(
        folder,
        saved_state.SavedState(
            boot_id=boot_id or processes.boot_id(), state=state, cause=None, pose=pose, driving=False
        ),
    )
    return pose


def test_a_daemon_that_died_enabled_may_have_set_off_before_a_slow_disk_was_told(tmp_path):
    assert save(tmp_path) == saved_state.recall(tmp_path, None)[1]
    save(tmp_path, "enabled")
    assert not saved_state.recall(tmp_path, None)[1].known


def test_a_pose_that_a_halt_lost_stays_lost_until_a_daemon_has_saved_it_so(tmp_path):
    saved_state.pose_lost_path(tmp_path).touch()
    assert not saved_state.recall(tmp_path, (1, 1, 0))[1].known
    save(tmp_path)
    assert not saved_state.recall(tmp_path, (1, 1, 0))[1].known
    save(tmp_path, known=False)
    assert save(tmp_path) == saved_state.recall(tmp_path, (1, 1, 0))[1]


def test_a_pose_lost_before_this_boot_does_not_overrule_the_start_pose(tmp_path):
    save(tmp_path, boot_id="earlier")
    (tmp_path / "pose-lost.earlier").touch()
    assert saved_state.recall(tmp_path, (1, 1, 0))[1] == Pose(1, 1, 0, known=True)
