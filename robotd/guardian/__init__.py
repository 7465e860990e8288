"""The main process: it owns the ports, supervises the other two, and is the stop of last resort."""
