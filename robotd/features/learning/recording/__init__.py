"""Episodes, recorded on the robot as a LeRobotDataset. The gateway samples, and a worker writes."""
