"""The A2A door, and what a caller needs to open a session with it."""

from robotd.bridges.a2a.caller import Opened, make_card, open_session

__all__ = ["Opened", "make_card", "open_session"]
