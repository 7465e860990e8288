"""A minimal host that drives a lockstep rig with raw bus bytes."""

import math

SIGN_BITS = {31: 11, 42: 15, 44: 10, 46: 15, 56: 15, 58: 15, 60: 10, 67: 15, 69: 15}
WORDS = {3, 9, 11, 16, 28, 48, *SIGN_BITS}
ARM_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
WHEELS = ("base_left_wheel", "base_right_wheel")


def packet(servo_id, op, *params):
    body = bytes([servo_id, len(params) + 2, op, *params])
    return b"\xff\xff" + body + bytes([~sum(body) & 0xFF])


def raw(address, value):
    if value < 0:
        value = -value | 1 << SIGN_BITS[address]
    return value.to_bytes(2 if address in WORDS else 1, "little")


class Host:
    def __init__(self, rig):
        self.rig = rig
        self.calibration = rig.calibration()

    def send(self, motor, op, *params):
        joint = self.rig.joint(motor)
        return self.rig.buses[joint.bus].exchange(packet(joint.id, op, *params))

    def write(self, motor, address, value):
        reply = self.send(motor, 3, address, *raw(address, value))
        self.rig.buses[self.rig.joint(motor).bus].idle(0.002)
        return reply

    def read(self, motor, address):
        reply = self.send(motor, 2, address, 2 if address in WORDS else 1)
        assert reply, f"{motor} did not answer"
        value = int.from_bytes(reply[5:-1], "little")
        sign = 1 << SIGN_BITS.get(address, 16)
        return -(value ^ sign) if value & sign else value

    def ticks(self, motor, angle_deg):
        entry = self.calibration[motor]
        if motor.endswith("gripper"):
            return round(entry["range_min"] + (angle_deg + 10) * 4095 / 360)
        return round((entry["range_min"] + entry["range_max"]) / 2 + angle_deg * 4095 / 360)

    def move_arm(self, angles_deg, seconds=1.5, prefix="left_arm_"):
        """Ease from the goals in force to new ones, then wait for the arm to settle."""
        motors = [prefix + joint for joint in ARM_JOINTS]
        paths = [(m, self.read(m, 67), self.ticks(m, a)) for m, a in zip(motors, angles_deg, strict=True)]
        steps = round(seconds / 0.02)
        for step in range(1, steps + 1):
            share = (1 - math.cos(math.pi * step / steps)) / 2
            for motor, start, end in paths:
                self.write(motor, 42, round(start + (end - start) * share))
            self.rig.step(0.02)
        self.rig.step(0.4)

    def drive(self, left_ticks_s, right_ticks_s, seconds):
        """Both speeds are forward-positive."""
        for motor, speed in zip(WHEELS, (-left_ticks_s, right_ticks_s), strict=True):
            self.write(motor, 33, 1)
            self.write(motor, 41, 40)
            self.write(motor, 46, speed)
        self.rig.step(seconds)
