"""The planner and its chat. They are callers like any other, and reach the robot only through the client."""
