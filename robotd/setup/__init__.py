"""From a box of parts to a proven robot: `robotd setup`, `robotd commission` and `robotd doctor`."""
