"""The assistant behind `robotd do` and `robotd chat`. It is a caller like any other."""
