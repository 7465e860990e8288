"""The ways in. A door identifies its caller and translates; it reaches motors only through the dispatch."""
