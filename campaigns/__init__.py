"""The longer checks and measurements, one for each make target. They are not shipped."""
