"""The limits that no grant, config or caller can loosen. Pure, standard library only.

floors   the numbers, and where each came from
motor    what a servo's duty means in torque and speed
profile  the registers that make each servo enforce the floors by itself
gate     the last check on every command before the wire
latch    disabled, enabled, stopped
"""
