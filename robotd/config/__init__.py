"""The core keys of robotd.toml. A feature's table is handed to that feature."""
