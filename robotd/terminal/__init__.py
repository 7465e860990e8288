"""What commands share: output, options, and which daemon to talk to."""
