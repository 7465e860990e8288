"""`robotd-vision` with a plain transformers pipeline in place of its engine: the benchmark's peer."""

from unittest.mock import patch

from vision_service.backends.local import Engine, LocalDetector
from vision_service.backends.pipeline import Pipeline
from vision_service.cli import main


def _plain(detector: LocalDetector) -> Engine:
    return Pipeline(detector.model, detector.device, half=False)


if __name__ == "__main__":
    with patch.object(LocalDetector, "build", _plain):
        main()
