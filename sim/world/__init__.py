"""The MuJoCo world: a room, a cup and the robot, all from primitives."""
