"""The HTTP server. A route identifies its caller, and reaches the motors only through the dispatch."""
