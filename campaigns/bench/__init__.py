"""Benchmarks of the loop and the bus, beside other Feetech drivers on the same emulator."""
