"""Hardware other than the servos."""
