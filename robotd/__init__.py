"""robotd: callers propose; robotd decides."""

__version__ = "0.1.0"
