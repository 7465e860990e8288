"""A simulated robot that speaks the Feetech byte protocol. It shares nothing with the daemon it judges."""
