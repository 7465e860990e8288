"""The registry of skills, the handles that they are given, and the one sequence that runs them."""
