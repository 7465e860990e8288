"""Any robot that LeRobot can drive."""
