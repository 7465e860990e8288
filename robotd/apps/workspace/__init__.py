"""The workspace, for agents that only read and write files. It is a client of the daemon, in its own process."""
