"""The daemon on the simulator, for demos, tests and measurements.

files     the config and grants that put robotd in the simulator's room
daemon    the three real processes on the real-time simulator
lockstep  the tick and the rig in one thread, faster than real time
"""
