"""What `robotd driver new` copies."""
