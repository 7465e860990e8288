"""The skills that every robot has, whatever its features."""
