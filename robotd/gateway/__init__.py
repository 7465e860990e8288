"""The process that faces callers. It never holds a serial port: all it can do is ask control."""
