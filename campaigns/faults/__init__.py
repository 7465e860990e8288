"""The fault campaign: real processes, a fault at a random moment of motion, judged from the emulator's side.

scene    the moving robot, and a record of its truth
fault    what an injection gives the judge
kinds    each fault, and the right behaviour under it
slowness the kinds about a starved gateway or a slow disk
judge    what the wire and the truth must show
trial    one injection, from start to verdict
report   the table and the latency targets
crowd    many clients, in a process of their own
shim     a wall clock that jumps and a slow disk, for the daemon alone
"""
