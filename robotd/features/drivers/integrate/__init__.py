"""From a vendor's SDK to the start of a driver. The SDK is read as text, and none of it is ever run."""
