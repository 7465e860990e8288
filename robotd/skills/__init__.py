"""What callers can ask for. Each skill is declared once, and every door calls the same dispatch."""
