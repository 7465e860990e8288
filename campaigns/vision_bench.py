"""What the vision service adds to the bare model's time, and its throughput beside a plain pipeline's."""

import argparse
import asyncio
import io
import os
import statistics
import time
from collections.abc import Sequence

import psutil
import torch
from PIL import Image

from robotd.common.remote_service import RemoteService
from robotd.features.cameras.vision_client import VisionClient
from sim.cameras.render import Renderer
from sim.harness.vision import VisionProcess
from sim.rig import Rig
from sim.scene import seeded
from vision_service.backends.owl import Owl
from vision_service.cli import DEFAULT_MODEL

MAX_ADDED = 0.10
GPU_GAIN = 2.0
CALLERS = 8
NAMES = ("red cup", "bottle", "ball")


def _frame() -> bytes:
    rig = Rig(start_pose=(2.0, 1.0, 0), start_joints_deg={"head_motor_2": 30}, scene=seeded(0)[0])
    renderer = Renderer(rig.world.mjcf)
    try:
        return renderer.jpeg("head", rig.world.data.qpos.tolist())
    finally:
        renderer.close()


def _square(jpeg: bytes) -> bytes:
    file = io.BytesIO()
    Image.open(io.BytesIO(jpeg)).resize((768, 768)).save(file, "JPEG", quality=90)
    return file.getvalue()


def _client(service: VisionProcess) -> VisionClient:
    return VisionClient(RemoteService((service.url,), timeout_s=3600))


def _cpu_s(service: VisionProcess) -> float:
    assert service.process
    return float(sum(psutil.Process(service.process.pid).cpu_times()[:2]))


async def _added(service: VisionProcess, engine: Owl, jpeg: bytes, pairs: int) -> float:
    """The bare model has its pixels decoded and its name embedded, and only scores its boxes."""
    pixels, spans = engine.prepare(Image.open(io.BytesIO(jpeg))), []
    async with _client(service) as client:
        for _ in range(pairs + 2):
            began = time.perf_counter()
            with torch.inference_mode():
                ((features, boxes),) = engine.see([pixels])
                torch.cat([engine.scores(features, engine.embeddings(NAMES[:1])), boxes], 1).cpu()
            between = time.perf_counter()
            await client.detect(jpeg, NAMES[:1], max_looks=1)
            spans.append((between - began, time.perf_counter() - between))
    del spans[:2]
    bare_ms, served_ms = (1000 * statistics.median(column) for column in zip(*spans, strict=True))
    low, added, high = statistics.quantiles([served / bare - 1 for bare, served in spans], n=4)
    print(f"Bare model {bare_ms:.0f} ms; through HTTP {served_ms:.0f} ms.")
    print(f"Added, over {pairs} pairs: median {added:+.1%}, quartiles {low:+.1%} and {high:+.1%}.")
    return added


async def _rate(service: VisionProcess, jpeg: bytes, names: Sequence[str], each: int) -> tuple[float, float]:
    """Pictures in a second, and the service's CPU seconds for one."""

    async def caller(calls: int) -> None:
        async with _client(service) as client:
            for _ in range(calls):
                await client.detect(jpeg, names, max_looks=1)

    await caller(1)
    began, cpu_s = time.perf_counter(), _cpu_s(service)
    await asyncio.gather(*(caller(each) for _ in range(CALLERS)))
    return CALLERS * each / (time.perf_counter() - began), (_cpu_s(service) - cpu_s) / (CALLERS * each)


async def _run(options: argparse.Namespace) -> bool:
    gpu, jpeg = torch.cuda.is_available(), _frame()
    torch.set_num_threads(options.threads)
    where = torch.cuda.get_device_name() if gpu else "the CPU: there is no GPU, so its target is not measured"
    print(f"{options.model}, {options.threads} threads, load {os.getloadavg()[0]:.1f}, on {where}.")
    flags = ("--model", options.model, "--threads", str(options.threads), "--timeout-s", "3600")
    each = options.calls or (50 if gpu else 1)
    with VisionProcess("transformers", *flags) as ours:
        engine = Owl(options.model, "cuda" if gpu else "cpu", gpu, ["bowl"])
        held = await _added(ours, engine, jpeg, options.pairs) <= MAX_ADDED
        del engine
        cases = {
            "640x480, one name": (jpeg, NAMES[:1], True),
            "640x480, three names": (jpeg, NAMES, True),
            "768x768, one name (equal patches; no target)": (_square(jpeg), NAMES[:1], False),
        }
        with VisionProcess(
            "transformers", *flags, "--max-batch", "1", module="campaigns.vision_peer"
        ) as peer:
            for title, (picture, names, judged) in cases.items():
                rate, cpu_s = await _rate(ours, picture, names, each)
                peer_rate, peer_cpu_s = await _rate(peer, picture, names, each)
                print(
                    f"{CALLERS} callers, {title}: {rate:.2f}/s beside {peer_rate:.2f}/s, "
                    f"{rate / peer_rate:.2f} times; CPU for each {cpu_s:.2f} s beside {peer_cpu_s:.2f} s.",
                    flush=True,
                )
                held &= not judged or rate / peer_rate > (GPU_GAIN if gpu else 1.0)
    print("Every target that was measured held." if held else "A target was MISSED.")
    return held


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="of the OWL family")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--pairs", type=int, default=20, help="of a bare pass and a request")
    parser.add_argument("--calls", type=int, help="by each caller (default: 1, or 50 on a GPU)")
    raise SystemExit(0 if asyncio.run(_run(parser.parse_args())) else 1)


if __name__ == "__main__":
    main()
