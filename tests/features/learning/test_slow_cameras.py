"""Recording from cameras that are opened on demand."""

import asyncio
import time
from types import SimpleNamespace
from unittest import mock

from robotd.body.description_file import load_description
from robotd.features.cameras.camera import Picture
from robotd.features.learning.recording import service
from robotd.features.learning.settings import LearningSettings


class OnDemand:
    """It closes whenever another is opened while nobody waits for its next picture."""

    def __init__(self, others):
        self.open, self.waiting, self._others = False, 0, others

    async def picture(self, after_s):
        self.waiting += 1
        if not self.open:
            for _ in range(5):
                await asyncio.sleep(0)
            for other in self._others.values():
                other.open &= bool(other.waiting)
            self.open = True
        await asyncio.sleep(0)
        self.waiting -= 1
        return Picture(b"", 64, 48, time.monotonic())


def test_every_camera_is_running_when_an_episode_begins(tmp_path, monkeypatch):
    cameras = {}
    cameras |= {name: OnDemand(cameras) for name in ("left", "right")}
    child = mock.Mock(receive=mock.AsyncMock())
    monkeypatch.setattr(service, "start_worker", mock.AsyncMock(return_value=child))
    monkeypatch.setattr(service, "settings_of", lambda _: LearningSettings())
    config = SimpleNamespace(description=load_description("xlerobot"), state_dir=str(tmp_path), secrets=())
    robot, trail = SimpleNamespace(body=config.description), mock.AsyncMock()
    library = service.Library(tmp_path, (), trail)
    recorder = service.EpisodeRecorder(
        config, robot, SimpleNamespace(find=cameras.get), library, trail, print
    )

    async def begin():
        sampler = await recorder.open(mock.Mock(), "cups", "Lift a cup.", 30, None, list(cameras))
        running = [camera.open for camera in cameras.values()]
        sampler.close()
        return running

    assert asyncio.run(begin()) == [True, True]
