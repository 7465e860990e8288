"""Writes the reference pages that come from the code. Run it as `python -m docs.generate`."""
