"""An animation of a demo. The world's state is noted as it runs, and drawn once the robot is gone."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

import mujoco
from PIL import Image, ImageDraw

from sim.cameras.render import Renderer
from sim.errors import SimError
from sim.process import SimClient

_EVERY_S, _SPEED = 0.7, 7
_SIZE, _INSET = (480, 360), (144, 108)
_COLOURS = 96


class Film:
    def __init__(self, folder: Path, caption: Callable[[], str]) -> None:
        self._sim, self._caption = SimClient(folder), caption
        self._mjcf: str = self._sim.request("mjcf")
        self._shots: list[tuple[list[float], str]] = []
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._record, name="film")

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()
        self._sim.close()

    def _record(self) -> None:
        try:
            while not self._over.wait(_EVERY_S):
                self._shots.append((self._sim.request("qpos"), self._caption()))
        except SimError:
            return  # the demo meets the same fault, and reports it

    def save(self, path: Path) -> None:
        """A GIF, with the head camera's view in a corner. Raises OSError."""
        renderer, onlooker, frames = Renderer(self._mjcf, _SIZE), mujoco.MjvCamera(), []
        onlooker.lookat[:] = (1.95, 1.65, 0.62)
        onlooker.distance, onlooker.azimuth, onlooker.elevation = 2.9, -5, -33
        for qpos, caption in self._shots:
            frame = Image.fromarray(renderer.pixels(onlooker, qpos))
            frame.paste(Image.fromarray(renderer.pixels("head", qpos)).resize(_INSET), (4, 4))
            pen = ImageDraw.Draw(frame)
            pen.rectangle((3, 3, _INSET[0] + 4, _INSET[1] + 4), outline="white")
            pen.rectangle((0, _SIZE[1] - 22, *_SIZE), fill="black")
            pen.text((6, _SIZE[1] - 19), f"{_SPEED}x   {caption}", fill="white", font_size=13)
            frames.append(frame)
        renderer.close()
        # One palette for all, so that what stands still costs nothing. An octree keeps the small red cup.
        samples = frames[:: max(1, len(frames) // 8)]
        strip = Image.new("RGB", (_SIZE[0] * len(samples), _SIZE[1]))
        for index, frame in enumerate(samples):
            strip.paste(frame, (index * _SIZE[0], 0))
        palette = strip.quantize(_COLOURS, Image.Quantize.FASTOCTREE)
        first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
        durations_ms = [round(1000 * _EVERY_S / _SPEED)] * len(rest) + [1500]
        first.save(path, save_all=True, append_images=rest, duration=durations_ms, loop=0)
