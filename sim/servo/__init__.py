"""An emulated Feetech STS3215 and the half-duplex bus it hangs on. Standard library only."""
