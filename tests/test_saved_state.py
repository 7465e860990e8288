import msgspec
import pytest

from robotd import saved_state
from robotd.control.messages import Pose

DOUBT_BELOW_ZERO = saved_state.SavedState(
    boot_id=saved_state.boot_id(), state="disabled", cause=None, pose=Pose(uncertainty_m=-1), driving=False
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
