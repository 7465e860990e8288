"""What a caller needs to open a session with a robot's A2A server."""

from robotd.bridges.a2a.caller import Opened, make_card, open_session

__all__ = ["Opened", "make_card", "open_session"]
