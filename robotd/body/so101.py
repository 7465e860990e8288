"""Where the SO-101's joints sit, in metres, from TheRobotStudio's so101_new_calib.urdf.

Forward and inverse kinematics share these. `kinematics` explains the coordinates.
"""

JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")

PAN_X = 0.0388353  # The pan axis, ahead of the arm's origin.
LIFT_U, LIFT_Z = 0.0303992, 0.1166  # The lift axis: out from the pan axis, and up from the origin.
UPPER_ARM = 0.028, 0.11257  # (forward, up) from the lift axis to the elbow's.
FOREARM = 0.1349, 0.0052  # (forward, up) from the elbow's axis to wrist_flex's.
ROLL_F, ROLL_V = 0.0611, -0.0001778  # The roll link: ahead of wrist_flex, and left of the arm's plane.
ROLL_ZERO_RAD = 0.0486795  # At this roll, the roll link's x points up and its y left.
TIP_F = ROLL_F + 0.0981274  # The gripper frame, ahead of wrist_flex.
TIP_X, TIP_Y = -0.0079, -0.000218  # The gripper frame, off the roll axis, in the roll link.
HINGE_F, HINGE_X = ROLL_F + 0.0234, 0.0202  # The jaw's hinge: ahead of wrist_flex, and off the roll axis.
PAD_IN_M = 0.0123  # The moving pad's face, inward of the jaw's middle line; measured on the mesh.
