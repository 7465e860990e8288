"""An arm that exists only in memory: the example to copy for anything that goes to a place."""
