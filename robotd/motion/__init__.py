"""Admission: the gateway plans each motion here, and checks its whole path before control sees it."""

from robotd.motion.plan import Clamp, Plan
from robotd.motion.planner import Planner

__all__ = ["Clamp", "Plan", "Planner"]
