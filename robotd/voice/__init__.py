"""Speaking and listening. Models and sound devices are only ever opened in a worker process."""
