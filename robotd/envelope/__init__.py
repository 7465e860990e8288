"""The grant and its geometry, and what control and the gateway say to each other."""
