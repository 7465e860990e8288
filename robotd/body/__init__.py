"""The robot's body: descriptions, calibration, kinematics, distances and wheels. Pure Python."""
