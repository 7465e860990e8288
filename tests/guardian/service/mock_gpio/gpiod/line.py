from enum import Enum

Bias = Enum("Bias", "AS_IS PULL_UP")
Direction = Enum("Direction", "INPUT OUTPUT")
Edge = Enum("Edge", "NONE RISING")
Value = Enum("Value", {"INACTIVE": 0, "ACTIVE": 1})
