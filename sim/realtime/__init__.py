"""The rig in real time, behind pseudo-terminals."""
