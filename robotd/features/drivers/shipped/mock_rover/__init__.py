"""A rover that exists only in memory: the example to copy for anything that keeps going."""
