"""The one error the simulator raises on purpose."""


class SimError(ValueError):
    """A request the simulator cannot honour; the message says why and what would work."""
