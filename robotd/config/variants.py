"""The config's `servo_variant`: which STS3215 each motor is, since no register can prove that."""

from firmware_limits.motor import STS3215_VARIANTS
from robotd.body.description import Description
from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest


def stated_variants(stated: object, robot: Description, label: str) -> dict[str, str]:
    """By motor, from one name for all, or a table by motor that may have a `default`. Raises SetupError."""
    if stated is None:
        return {}
    table = stated if isinstance(stated, dict) else {"default": stated}
    names = [motor.name for motor in robot.motors]
    for key, variant in table.items():
        if key not in (known := ["default", *names]):
            raise SetupError(
                f"{label}: `servo_variant` has no motor `{printable(key)}`. {suggest(key, known)}"
            )
        if not isinstance(variant, str) or variant not in STS3215_VARIANTS:
            choices = " or ".join(f'"{name}"' for name in STS3215_VARIANTS)
            raise SetupError(
                f"{label}: `servo_variant` has {printable(repr(variant))}. Give {choices}, as the label of "
                "an STS3215 says. An STS3250 is recognised without it."
            )
    return {name: str(variant) for name in names if (variant := table.get(name, table.get("default")))}
