"""Flight recordings: the seconds around each stop, saved as MCAP and run again through the tick."""

BEFORE_S, AFTER_S = 10.0, 2.0
