"""Reading a flight recording, and running it through the tick again."""
