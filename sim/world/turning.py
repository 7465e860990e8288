"""Remove an integration error that would walk a held cup out of the fingers whenever the base turns.

MuJoCo's contacts leave out the centripetal term of a contact point's acceleration. Each step, friction then
sends the cup along the tangent while the fingers follow the arc: about 1 mm/s at full turning speed, however
hard the grip. Putting the term back changes what counts as not slipping; the friction cone is untouched.
"""

from typing import Any

import mujoco
import numpy as np

TURNING_RAD_S = 0.02  # slower than this, the error is under a micrometre a second


def step_turning(model: Any, data: Any, cart: int, cup: int, yaw_rad_s: float) -> None:
    """`mj_step`, for a base that is turning."""
    mujoco.mj_step1(model, data)
    contact = data.contact
    centripetal = (data.xpos[cart] - data.xpos[cup]) * np.array((1.0, 1.0, 0.0)) * yaw_rad_s**2
    for i, (first, second) in enumerate(model.body_rootid[model.geom_bodyid[contact.geom]].tolist()):
        if {first, second} == {cart, cup} and (row := contact.efc_address[i]) >= 0:
            # The contact's own damping already makes up part of the term within one step.
            share = 1 - data.efc_KBIP[row, 1] * model.opt.timestep / 2
            along_axes = contact.frame[i].reshape(3, 3) @ centripetal
            data.efc_aref[row : row + 3] += along_axes * (share if second == cup else -share)
    mujoco.mj_step2(model, data)
