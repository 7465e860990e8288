"""The simulated robot's cameras: rendered outside the physics loop, and served as MJPEG streams."""
