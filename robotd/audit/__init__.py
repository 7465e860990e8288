"""Judging what a robot did, from its trail and its flight recordings. None of it needs a daemon."""
