"""MuJoCo's viewer on a running simulator. It is a process of its own, so drawing never delays a reply."""

import contextlib
import os
import sys
import time
from pathlib import Path

from sim.errors import SimError
from sim.process import SimClient

FRAME_S = 1 / 30


def watch(directory: Path) -> None:
    import mujoco
    import mujoco.viewer

    client = SimClient(directory)
    model = mujoco.MjModel.from_xml_string(client.request("mjcf"))
    data = mujoco.MjData(model)
    with mujoco.viewer.launch_passive(model, data, show_left_ui=False, show_right_ui=False) as viewer:
        with viewer.lock():
            mujoco.mjv_defaultFreeCamera(model, viewer.cam)
        while viewer.is_running():
            qpos = client.request("qpos")
            with viewer.lock():
                data.qpos[:] = qpos
                mujoco.mj_forward(model, data)
            viewer.sync()
            time.sleep(FRAME_S)


if __name__ == "__main__":
    os.nice(10)
    with contextlib.suppress(SimError, KeyboardInterrupt):  # the simulator has ended
        watch(Path(sys.argv[1]))
    os._exit(0)  # GLFW's exit handler can crash while the viewer's thread is still drawing
