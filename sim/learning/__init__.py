"""Training and evaluating policies. Importing this registers robotd/Lift-v0 and robotd/Reach-v0."""

import gymnasium

for _task in ("lift", "reach"):
    gymnasium.register(f"robotd/{_task.title()}-v0", "sim.learning.env:FetchEnv", kwargs={"task": _task})
