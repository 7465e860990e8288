"""A charging plug on an arm, and the OCPP 1.6J charge point behind it."""
