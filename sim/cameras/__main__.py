"""`python -m sim.cameras`: serve a running simulator's cameras as MJPEG streams."""

import argparse
import json
import os
import sys
import threading
from pathlib import Path

from sim.cameras.optics import SIZE, Poster
from sim.errors import SimError
from sim.process import SimClient


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m sim.cameras", description=__doc__)
    add = parser.add_argument
    add("--dir", type=Path, required=True, help="the simulator's folder")
    add("--port", type=int, default=0, help="any free one by default")
    add("--fps", type=int, default=10, choices=range(1, 61), metavar="1..60")
    add("--size", type=int, nargs=2, default=SIZE, metavar=("WIDTH", "HEIGHT"))
    add("--poster", type=json.loads, action="append", default=[], metavar="JSON", help="see optics.Poster")
    add("--parent", type=int, default=os.getppid(), help=argparse.SUPPRESS)
    return parser


def main() -> int:
    """The first line of output is JSON: each camera's URL, or an `error`."""
    args = _parser().parse_args()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.nice(5)
    sim = SimClient(args.dir)
    try:
        mjcf = sim.request("mjcf")
        from sim.cameras.render import Renderer
        from sim.cameras.server import Studio

        renderer = Renderer(mjcf, tuple(args.size), [Poster(**fields) for fields in args.poster])
        studio = Studio(args.port, sim, renderer, args.fps)
    except (SimError, OSError, TypeError) as error:
        print(json.dumps({"error": str(error)}))
        return 2
    threading.Thread(target=studio.serve_forever, daemon=True).start()
    urls = {name: f"http://127.0.0.1:{studio.server_port}/{name}" for name in renderer.names}
    print(json.dumps({"urls": urls}), flush=True)
    try:
        studio.draw(args.parent)
    except (SimError, KeyboardInterrupt):
        return 0
    return 0


if __name__ == "__main__":
    sys.exit(main())
