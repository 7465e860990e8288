"""Feetech STS3215 packets, registers and serial ports."""
