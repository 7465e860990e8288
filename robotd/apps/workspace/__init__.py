"""A folder for agents that only read and write files, kept by a client of the daemon in its own process."""
