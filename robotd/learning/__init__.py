"""Recording, policies and training."""
