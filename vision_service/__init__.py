"""The machine that judges pictures. It knows nothing of robotd, and keeps nothing between requests."""
