"""Mutation testing of the floors, the grant checks and the stop path, by mutmut, in a copy of the tree.

Each TOML file here is a target: its `sources`, the only `tests` that may kill their mutants, and the
`survivors` that no test kills, with why each is harmless. A survivor is a function and «its words → the
mutant's», as the run prints them. One that could loosen a bound gets a test, never an entry.
"""
