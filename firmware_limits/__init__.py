"""The limits that no grant, config, caller or bug above them can loosen. Pure, standard library only.

Every write of the daemon is made here, and import contracts keep the rest of it from `writes`, `gate`
and `memory`. To confirm that no floor can be broken, read these in order:

floors       the numbers, and where each came from
motor        what a servo's duty means in torque and speed
jaws         what a gripper's torque means at its pads
registers    the servo's addresses, and its readings
noise        which readings of heat, supply and status are believed
profile      the settings that make each servo enforce the floors by itself
latch        disabled, enabled, stopped
wishes       all that control can ask for
memory       what the filter knows of each servo, from the wire alone
steps, gate  how far a goal may move, and how much speed and effort a command may have
wheel_gate   the same for the wheels
lead         the goal that keeps a wheel turning, and runs out if it is not renewed
wheels       when the wheels are driven, braked or reset
filter       which wishes are heard
outbox       the one write for each bus
last_resort  what the guardian writes when control cannot
writes       the bytes

The filter takes on trust the latch, the readings, and that it is called once on each tick.
"""
