"""What other programs import in order to call a robot."""
