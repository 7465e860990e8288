"""Seeing: the client of the vision service, and the geometry from pixels to places."""
