"""An open-vocabulary detector on this machine: loading it, and feeding it from one thread."""

import asyncio
import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NoReturn, Protocol

from PIL import Image

from vision_service import metrics
from vision_service.backends import Detector
from vision_service.batching import Batcher
from vision_service.boxes import Candidate
from vision_service.errors import Problem, SetupError

log = logging.getLogger("robotd-vision")

Job = tuple[Any, Sequence[str]]  # a prepared picture, and the names to find in it
Outcome = list[Candidate] | Exception

CUDA_BATCH = 16
HOUSEHOLD = (
    "apple", "bag", "ball", "banana", "book", "bottle", "bowl", "box", "can", "carrot", "cat", "chair",
    "cup", "dog", "egg", "fork", "glasses", "jar", "keys", "knife", "laptop", "lemon", "loaf of bread",
    "milk carton", "orange", "pan", "pen", "person", "phone", "plant", "plate", "remote control",
    "scissors", "shoe", "sponge", "spoon", "table", "tomato", "towel", "toy",
)  # fmt: skip


class Engine(Protocol):
    def prepare(self, image: Image.Image) -> Any:
        """The part of the work that any thread may do."""

    def run(self, jobs: Sequence[Job]) -> Sequence[Outcome]: ...


class LocalDetector(Detector):
    kind = "transformers"
    min_confidence = 0.1  # OWL-ViT's customary threshold
    looks_again = True
    vocabulary: tuple[str, ...] = HOUSEHOLD

    def __init__(
        self, model: str, device: str = "auto", threads: int | None = None, max_batch: int | None = None
    ) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,2})?", device):
            raise SetupError(f"--device is {device!r}. Give auto, cpu, cuda or cuda:N.")
        if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model) and not Path(model).is_dir():
            raise SetupError(f"--model is {model!r}, which is neither a folder nor a hub name. Correct it.")
        self.model, self.device = model, device
        self._threads, self._max_batch = threads, max_batch
        self._thread = ThreadPoolExecutor(1, "model")

    async def start(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._load)
        max_batch = self._max_batch or (1 if self.device == "cpu" else CUDA_BATCH)
        self._batcher: Batcher[Job, list[Candidate]] = Batcher(self._work, max_batch)

    async def serve(self) -> NoReturn:
        await self._batcher.run()

    async def close(self) -> None:
        self._thread.shutdown()

    async def look(self, image: Image.Image, names: Sequence[str]) -> list[Candidate]:
        return await self._batcher.submit((await asyncio.to_thread(self._engine.prepare, image), names))

    def build(self) -> Engine:
        from transformers import AutoConfig

        from vision_service.backends.owl import Owl
        from vision_service.backends.pipeline import Pipeline

        # Stated, or transformers would offer to run a model's own code.
        kind = AutoConfig.from_pretrained(self.model, trust_remote_code=False).model_type
        half = self.device != "cpu"
        if kind in Owl.KINDS:
            return Owl(self.model, self.device, half, self.vocabulary)
        return Pipeline(self.model, self.device, half)

    def _load(self) -> None:
        import torch
        import transformers

        transformers.logging.disable_progress_bar()
        if self.device == "auto":
            self.device = "cuda" if torch.cuda.is_available() else "cpu"
        elif self.device != "cpu" and int(self.device[5:] or 0) >= torch.cuda.device_count():
            raise SetupError(f"PyTorch finds no {self.device}. Check the driver, or give --device cpu.")
        if self._threads:
            torch.set_num_threads(self._threads)
        log.info("Loading %s on %s.", self.model, self.device)
        try:
            self._engine = self.build()
            self._rehearse()
        except Exception as error:  # transformers raises many kinds
            raise SetupError(
                f"{self.model} cannot be loaded: {' '.join(str(error).split())[:400]} Give --model a "
                "zero-shot object detector, as a folder or as a name that the hub can be reached for."
            ) from None

    def _rehearse(self) -> None:
        self._engine.run([(self._engine.prepare(Image.new("RGB", (64, 16))), ["cup"])])

    async def _work(self, jobs: Sequence[Job]) -> Sequence[Outcome]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._run, jobs)

    def _run(self, jobs: Sequence[Job]) -> Sequence[Outcome]:
        metrics.BATCH.observe(len(jobs))
        try:
            with metrics.MODEL_SECONDS.time():
                return self._engine.run(jobs)
        except Exception as error:
            log.exception("The model failed on %d pictures", len(jobs))
            kind = type(error).__name__
        if len(jobs) > 1:  # One picture must not fail the rest, and singly they need less memory.
            return [outcome for job in jobs for outcome in self._run([job])]
        try:
            self._rehearse()
        except Exception as error:
            # After a CUDA fault, only a new process can use the card again.
            raise SetupError(f"The model no longer runs: {error}. Start the service again.") from None
        return [Problem("backend.failed", f"The model failed on this request ({kind}). See the log.")]
