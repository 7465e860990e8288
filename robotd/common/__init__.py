"""What every part of robotd may use. It knows nothing of a robot."""
