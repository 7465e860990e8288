"""Programs that reach the robot only through the client."""
