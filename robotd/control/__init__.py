"""The control process: the tick, its motions, and the loop that runs it against the buses."""
