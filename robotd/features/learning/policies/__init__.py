"""Policies: their format, and the code that runs them. It reaches the robot only through the client."""
