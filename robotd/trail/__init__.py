"""The record of what the robot was asked and what it did, and the means to check it."""
